import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import msgspec
import numpy as np
import pytest
from distributed import Client, LocalCluster

from adapters.codec import encode_event
from agent.daemon.mqtt.embedded import find_free_port
from agent.learn import cluster, passes
from agent.learn.batch import encode_episodes
from agent.learn.cluster import on_cluster
from agent.learn.corpus import read_episodes
from agent.learn.evaluation import evaluate
from agent.learn.evaluation import report as reports
from agent.learn.fit import fit
from agent.learn.passes import FilterPass, run_passes
from agent.learn.threads import map_in_parallel
from agent.learn.workers import Workers, get_configured_workers, on_processes, using
from agent.mind.sampling import sample
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.events import Label
from rules.load import parse_model
from rules.syntax.printer import format_rule_file

MODEL = parse_model("""action fill(thing), pour(thing), wipe, rest. kind thing: kettle, cup.
0.02 :: fill. 0.01 :: pour. 0.05 :: wipe. 0.05 :: rest.
intention tea lasts 1min. 0.02 :: tea. 0.5 :: plan tea: fill(kettle), pour(cup), wipe.
assist boil when tea.""")


@cache
def sample_events():
    """Only some streams are labelled, so that fitting has histories to draw."""
    sampled = sample(MODEL, 10, 200, 0)
    return [x for x in sampled if not (isinstance(x, Label) and x.stream.endswith(("1", "2", "3")))]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(passes, "_CHUNK_EVENTS", 80)
    monkeypatch.setattr(reports, "_CHUNK_EVENTS", 80)


def start_local_cluster(**options):
    """On loopback alone. Even without a dashboard, the scheduler answers health checks over HTTP."""
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    return LocalCluster(host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler, **options)


@pytest.fixture(scope="module")
def client():
    evaluate(
        MODEL, read_episodes(sample_events())[:1]
    )  # If the kernels are cold, they compile once and here.
    with start_local_cluster(n_workers=2, threads_per_worker=2) as started, Client(started) as connected:
        yield connected


def count_executed_tasks(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def fit_and_evaluate():
    episodes = read_episodes(sample_events())
    rules = [fit(episodes), fit(episodes, MODEL, keep_rules=True)]
    return [format_rule_file(x.statements) for x in rules], msgspec.json.encode(evaluate(MODEL, episodes))


def test_every_executor_gives_the_same_bytes(client, monkeypatch):
    expected, before = fit_and_evaluate(), count_executed_tasks(client)
    with ThreadPoolExecutor(1) as one, using(Workers(one)):
        assert fit_and_evaluate() == expected
    with on_cluster(client.scheduler.address):
        assert fit_and_evaluate() == expected
    assert all(count > before[worker] for worker, count in count_executed_tasks(client).items())
    monkeypatch.setattr("agent.learn.workers.count_cores", lambda: 3)
    with on_processes(3):
        for _ in range(2):
            assert msgspec.json.encode(evaluate(MODEL, read_episodes(sample_events()))) == expected[1]


def test_chunk_boundaries_do_not_change_a_report(monkeypatch):
    episodes = read_episodes(sample_events())
    chunked = evaluate(MODEL, episodes)
    assert len(reports.split_episodes(episodes)) > 2
    monkeypatch.setattr(reports, "_CHUNK_EVENTS", 10**9)
    assert evaluate(MODEL, episodes) == chunked


def test_a_pass_in_chunks_matches_one_call_on_the_requested_events():
    program = compile_model(MODEL)
    batch = encode_episodes(program, read_episodes(sample_events()))
    whole, requested = (
        batch.run_filter(program.tables, True),
        np.random.default_rng(0).random(len(batch.offsets)) < 0.01,
    )
    every, some = run_passes(
        batch, [FilterPass(program.tables), FilterPass(program.tables, requested)], active=True
    )
    assert np.array_equal(every.log_likelihood, whole.log_likelihood)
    assert np.array_equal(some.log_likelihood[requested], whole.log_likelihood[requested])
    assert np.array_equal(some.active[requested], whole.active[requested])
    assert np.count_nonzero(some.log_likelihood) < 0.7 * len(requested)
    ((history,),) = (x.histories for x in run_passes(batch, [FilterPass(program.tables)], draws=1))
    assert set(batch.actions.tolist()) <= set(history["event"].tolist())
    assert (np.diff(history["event"]) >= 0).all()


def test_recordings_are_broadcast_once_and_released_with_their_batch(client):
    program = compile_model(MODEL)

    def list_scattered_keys():
        return client.run_on_scheduler(
            lambda dask_scheduler: {key for key in dask_scheduler.tasks if key.startswith("ndarray")}
        )

    with on_cluster(client.scheduler.address):
        wait_until(lambda: not list_scattered_keys())
        batch = encode_episodes(program, read_episodes(sample_events()))
        run_passes(batch, [FilterPass(program.tables)])
        first = list_scattered_keys()
        run_passes(batch, [FilterPass(program.tables)] * 3)
        assert len(first) == 1 and list_scattered_keys() == first
        del batch
        wait_until(lambda: not list_scattered_keys())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_commands_take_a_cluster(client, intentd, tmp_path):
    (file := tmp_path / "day.jsonl").write_bytes(b"\n".join(map(encode_event, sample_events())))
    (given := tmp_path / "given.rules").write_text(format_rule_file(MODEL.statements))
    outputs, weight_options = [], ("--rules", given, "--keep-rules")
    for option in ([], ["--cluster", client.scheduler.address]):
        before = sum(count_executed_tasks(client).values())
        fitted = intentd("fit", file, "-o", tmp_path / "m.rules", *weight_options, *option)
        assert fitted.returncode == 0, fitted.stderr
        between = sum(count_executed_tasks(client).values())
        scored = intentd("eval", file, "-m", tmp_path / "m.rules", *option)
        assert (before < between < sum(count_executed_tasks(client).values())) == bool(option)
        outputs.append(((tmp_path / "m.rules").read_bytes(), scored.returncode, scored.stdout, scored.stderr))
    assert outputs[0] == outputs[1] and outputs[0][1] == 0


def test_a_worker_with_another_version_is_refused_also_if_it_comes_later(client):
    def override_build_id(build_id):
        module = sys.modules["agent.learn.cluster"]
        module.real = getattr(module, "real", module.get_build_id)
        module.get_build_id = (lambda: build_id) if build_id else module.real

    address = client.scheduler.address
    try:
        with pytest.raises(UserError, match=r"joined later has intentd 9\.9"), on_cluster(address):
            client.run(override_build_id, "9.9")
            evaluate(MODEL, read_episodes(sample_events()))
        with pytest.raises(UserError, match=r"worker at tcp://\S+ has intentd 9\.9"), on_cluster(address):
            pass
    finally:
        client.run(override_build_id, None)


def test_losing_every_worker_is_an_error_and_no_endless_wait(client):
    with pytest.raises(OSError, match="lost the work"), on_cluster(client.scheduler.address):
        workers, value = get_configured_workers(), np.array(60.0)
        results = workers.map(lambda seconds: time.sleep(float(seconds)), [(workers.share(value),)] * 8)
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        list(results)
    client.wait_for_workers(2)


def test_a_cluster_that_cannot_be_used_raises_a_user_error(monkeypatch):
    def get_error_message(address):
        with pytest.raises(UserError) as refused, on_cluster(address):
            pass
        return str(refused.value)

    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.5)
    assert "no Dask scheduler answers" in get_error_message(f"tcp://127.0.0.1:{find_free_port()}")
    assert "no Dask scheduler answers" in get_error_message("mqtt://127.0.0.1:x")
    with start_local_cluster(n_workers=0) as empty:
        monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 2)
        assert "no workers" in get_error_message(empty.scheduler_address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "intentd[dask]" in get_error_message("tcp://127.0.0.1:1")
    assert get_configured_workers() is None


def test_worker_processes_end_with_a_command_that_is_killed():
    script = """import os, time
from agent.learn import workers
workers.count_cores = lambda: 2
with workers.on_processes(2):
    print(workers.get_configured_workers().executor.submit(os.getpid).result(), flush=True)
    time.sleep(60)"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        worker = int(command.stdout.readline())
        assert worker != command.pid
        os.kill(command.pid, signal.SIGKILL)
        command.communicate(timeout=30)  # The pipe closes only when every worker has gone.


def test_parallel_jobs_may_have_parallel_jobs_of_their_own():
    sums = map_in_parallel(lambda n: sum(map_in_parallel(abs, range(n))), range(200))
    assert sums == [sum(range(n)) for n in range(200)]
