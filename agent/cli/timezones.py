"""Choose the time zone in which recordings are read and models are fitted."""

lazy import tzlocal

from rules.errors import UserError
lazy from adapters.values import load_zone
lazy from rules.model import Model


def select_read_timezone(option: str | None, model: Model | None) -> str | None:
    """Return None for this machine's zone. A model that reads the time of day and states no zone is in UTC."""
    if option is None and model and (model.has_timezone or model.uses_time_of_day):
        return model.settings.timezone
    return option


def select_fit_timezone(option: str | None, given: Model | None) -> str:
    if option is not None:
        load_zone(option)
        return option
    if given and given.has_timezone:
        return given.settings.timezone
    try:
        name = tzlocal.get_localzone_name() or "UTC"
        load_zone(name)
    except LookupError, ValueError, UserError:
        raise UserError(
            "this machine's time zone has no name: give --timezone, as in Europe/Berlin"
        ) from None
    return name.removeprefix("Etc/") if name == "Etc/UTC" else name
