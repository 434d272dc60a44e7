"""Fits and scores the need forecaster of `agent.mind.needs`. Only `fit_needs` imports LightGBM."""

lazy from agent.learn.needs.baseline import compute_baseline_offers
lazy from agent.learn.needs.fit import fit_needs
lazy from agent.learn.needs.replay import replay_offers
lazy from agent.learn.needs.scoring import NeedOffer, OfferScores, score_offers

__all__ = [
    "NeedOffer",
    "OfferScores",
    "compute_baseline_offers",
    "fit_needs",
    "replay_offers",
    "score_offers",
]
