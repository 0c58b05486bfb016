"""The observer's API and page, beside a real cluster of four that is still training."""

import json
import shutil
import socket
import sys
from contextlib import ExitStack
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from bqfl import open_chain
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.changes import add_task, approve, make_change
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.ledger.codec import sha256
from bqfl.node.net.crowd import raise_descriptor_limit
from bqfl.node.observer.rows import describe_row, read_rows
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import find_homes
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.schema import Column
from tests.support.clusters import (
    assert_chains_agree,
    bqfl,
    change_settings,
    get_report,
    wait_for_blocks,
    wait_until,
)

pytestmark = pytest.mark.xdist_group("observer")

TASK = "--workers", 3, "--miners", 1, "--classes-per-worker", 6, "--layers", 1, "--rounds", 20_000
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Observed(NamedTuple):
    cluster: Cluster
    http: httpx.Client
    test: Samples


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("observed"), on_loopback("a", None)["a"]
    assert bqfl("init", folder, "--observe", *TASK).returncode == 0
    client = httpx.Client(base_url=f"http://{address}", timeout=120, trust_env=False)
    with Cluster(find_homes(folder)) as cluster, client:
        change_settings(cluster.homes["observer"], http=str(address))
        cluster.start()
        wait_for_blocks(cluster, 60)
        wait_until(lambda: client.get("/health").json()["height"] >= 60)
        yield Observed(cluster, client, Samples.load(folder / "test.npz"))


def test_predictions_name_the_model_that_answered(observed):
    images, labels = observed.test.take(slice(200))
    batch = observed.http.post("/api/predict/batch", json={"inputs": images.tolist()}).json()
    assert np.mean([int(ranking[0]["label"]) for ranking in batch["rankings"]] == labels) > 0.8
    with StoredChain(observed.cluster.homes["observer"]) as stored:
        assert sha256(stored.store.get_parameters(batch["height"])).hex() == batch["model_hash"]
    one = observed.http.post("/api/predict", json={"input": images[0].ravel().tolist()}).json()
    chances = [rank["probability"] for rank in one["ranking"]]
    assert chances == sorted(chances, reverse=True) and sum(chances) == pytest.approx(1, abs=1e-4)


def test_the_chain_its_events_and_its_metrics(observed):
    get = observed.http.get
    assert [member["name"] for member in get("/api/members").json() if member["up"]] == [
        "miner-0",
        "worker-0",
        "worker-1",
        "worker-2",
    ]
    assert [block["height"] for block in get("/api/blocks?before=9&limit=2").json()] == [8, 7]
    assert len(get("/api/blocks/7").json()["updates"][0]["marks"]) == 3
    assert 'bqfl_member_up{member="miner-0"} 1.0' in get("/metrics").text
    assert "/api/predict/batch" in get("/openapi.json").json()["paths"]
    with observed.http.stream("GET", "/api/events") as stream:
        heights = (json.loads(line[5:])["height"] for line in stream.iter_lines() if line)
        first = next(heights)
        assert any(height > first for height in heights)


@pytest.mark.parametrize(
    ("path", "body", "code", "complaint"),
    [
        ("/api/predict", "{", 422, "JSON"),
        ("/api/predict", '{"input": [1, 2, 3]}', 422, "784 pixels"),
        ("/api/predict", '{"input": [[NaN]]}', 422, "finite"),
        ("/api/predict", json.dumps({"input": [[10**400]]}), 422, "finite"),
        ("/api/predict", json.dumps({"input": ["x" * 6000] + [1] * 6000}), 422, "$.input[0]"),
        ("/api/predict", json.dumps({"input": ["1"] * 784}), 422, "finite numbers"),
        ("/api/predict", json.dumps({"input": [[]] * 300_000}), 422, "262,144 lists"),
        ("/api/predict", json.dumps({"input": [[0] * 70_000]}), 422, "65,535 pixels"),
        ("/api/predict", b'{"input": {"\xff": 1}}', 422, "JSON"),
        ("/api/predict", '{"input": [[1], [2, 3]]}', 422, "differ in length"),
        ("/api/predict", '{"input": [["1"]]}', 422, "numbers"),
        ("/api/predict", '{"input": [[300]]}', 422, "0 to 255"),
        ("/api/predict", '{"input": ' + "[" * 100_000, 422, "$.input[0][0]"),
        ("/api/predict/batch", json.dumps({"inputs": [[[0]]] * 1025}), 422, "<= 1024"),
        ("/api/predict", " " * (17 << 20), 413, ""),
    ],
    ids=range(15),
)
def test_bad_requests(observed, path, body, code, complaint):
    response = observed.http.post(path, content=body, headers={"content-type": "application/json"})
    assert response.status_code == code and complaint in response.text


def test_other_refusals(observed):
    assert observed.http.get("/api/blocks/999999999").status_code == 404
    assert observed.http.get("/health", headers={"host": "elsewhere.example"}).status_code == 400
    assert observed.http.post("/api/predict", content='{"input": [[1]]}').status_code == 415


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_idle_connections_stop_neither_visitors_nor_the_node(observed):
    process = psutil.Process(observed.cluster.processes["observer"].pid)
    process.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    raise_descriptor_limit()
    url = observed.http.base_url
    with ExitStack() as stack:
        for _ in range(1050):
            stack.enter_context(socket.create_connection((url.host, url.port), timeout=120))
        visitor = stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))
        assert visitor.post("/api/predict", json={"input": [[1]]}).status_code == 200
        height = visitor.get("/health").json()["height"]
        wait_until(lambda: visitor.get("/health").json()["height"] > height)
        assert process.num_fds() < 400


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_the_page_while_nodes_die(observed):
    cluster, url, complaints = observed.cluster, str(observed.http.base_url), []
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", complaints.append)
        page.on(
            "request", lambda request: request.url.startswith(url) or complaints.append(request.url)
        )
        page.goto(url)
        expect(page.locator("#up")).to_have_text("4 of 4 up")
        expect(page.locator("#learning .scatterlayer .trace")).to_have_count(3)
        expect(page.locator("#balanced-guessed")).to_have_text("guessing 12.5%")
        expect(page.locator("#recall tr")).to_have_count(8)
        expect(page.locator("#circuit rect")).to_have_count(24)
        page.fill("#chosen", "7")
        expect(page.locator("#block-note")).to_contain_text("7, by")

        page.locator("#pad").scroll_into_view_if_needed()
        pad = page.locator("#pad").bounding_box()
        page.mouse.move(pad["x"] + 32, pad["y"] + 15)  # a stroke in a corner, to need centring
        page.mouse.down()
        page.mouse.move(pad["x"] + 28, pad["y"] + 140, steps=5)
        page.mouse.up()
        expect(page.locator("#ranking td").first).to_have_text("1")

        cluster.kill("miner-0", "worker-2")
        expect(page.locator("#pause")).to_have_text(
            "Paused, waiting for a quorum of 3: miner-0, worker-2"
        )
        expect(page.locator("#members .down")).to_have_text(["miner-0", "worker-2"])
        cluster.start()
        expect(page.locator("#up")).to_have_text("4 of 4 up")
        expect(page.locator("#pause")).to_be_hidden()
    assert not complaints


def test_the_chain_does_not_need_its_observer(observed):
    observed.cluster.kill("observer", "miner-0")
    wait_for_blocks(observed.cluster)
    assert_chains_agree(observed.cluster)
    observed.cluster.start()
    wait_until(lambda: get_report(observed.cluster, "observer").responsive)


def test_a_rows_gaps_and_words_are_read_and_shown():
    schema = (
        *(Column("mass"), Column("tint", "category", ("blue", "red"))),
        *(Column("sold", "boolean"), Column("day", "date")),
    )
    form = Form((4,), ("x", "y"), tuple(column.name for column in schema), schema)
    rows = [[1.5, "red", True, "1970-01-03"], [None] * 4, [2, "blue", False, "1970-01-01 06:00:00"]]
    assert [describe_row(values, form) for values in read_rows(rows, form)] == rows
    (typed,) = read_rows([{"Day": "", "SOLD": "yes", "tint": "unseen", "mass": "2.5"}], form)
    assert np.array_equal(typed, [2.5, np.nan, 1, np.nan], equal_nan=True)


def make_table_task(folder):
    labels = np.arange(600) % 3
    rows = np.random.default_rng(0).normal(labels[:, None] * [1, -1, 2], 0.3)
    lines = (
        f"{a},{b},{c},{['red', 'blue'][i % 2]},{i % 5 == 0},2024-01-{i % 19 + 10}," + "xyz"[i % 3]
        for i, (a, b, c) in enumerate(rows)
    )
    (folder / "table.csv").write_text("\n".join(["a,b,c,tint,sold,day,label", *lines]))
    options = "--workers", 3, "--miners", 1, "--layers", 1, "--rounds", 30
    bqfl("init", folder / "homes", "--data", folder / "table.csv", *options, check=True)
    return folder / "homes"


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_the_page_and_the_api_follow_another_task(observed, tmp_path):
    cluster, http, complaints = observed.cluster, observed.http, []
    sources = {home.path.name: home for home in find_homes(make_table_task(tmp_path))}
    plan = sources["miner-0"].read_genesis().plan
    reference = sources["miner-0"].read_reference(plan.task)
    with StoredChain(cluster.homes["miner-0"]) as stored:
        change = make_change(stored.get_tip(), plan=plan)
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("pageerror", complaints.append)
        page.goto(str(http.base_url))
        expect(page.locator("#task")).to_contain_text("task 1 ")
        for name, source in sources.items():
            shard = source.read_shard() if source.shard_path.exists() else None
            add_task(cluster.homes[name], 2, plan, reference, shard, None)
            approve(cluster.homes[name], change)
        expect(page.locator("#lacks")).to_contain_text("The observer lacks the task's shared")
        assert http.post("/api/predict", json={"input": [0, 0, 0]}).status_code == 503
        add_task(cluster.homes["observer"], 2, plan, reference, None, None)
        expect(page.locator("#row select option")).to_have_text(
            ["", "blue", "red", "", "true", "false"]
        )
        expect(page.locator("#ranking tr")).to_have_count(3)
        page.get_by_label("day").fill("soon")
        expect(page.locator("#answered")).to_contain_text("column 'day': 'soon'")
        expect(page.locator("#task")).to_contain_text("3 classes")
        expect(page.locator("#round")).to_have_text("30 / 30")
        expect(page.locator("#changes")).to_contain_text("start the task")
        wait_until(lambda: [p["round"] for p in http.get("/api/history").json()] == [*range(1, 31)])
    assert not complaints
    row = {"day": "2024-01-12", "a": None, "b": -2, "c": 4, "tint": "red", "sold": True}
    answer = http.post("/api/predict", json={"input": row}).json()
    with open_chain(cluster.homes["observer"].path) as chain:
        chances = sorted(chain.predict(pd.DataFrame([row])).probabilities[0], reverse=True)
    assert [rank["probability"] for rank in answer["ranking"]] == pytest.approx(chances)
    for wrong, column in ((row | {"b": "tall"}, "b"), ({"a": 1, "b": 2}, "c")):
        refusal = http.post("/api/predict", json={"input": wrong})
        assert refusal.status_code == 422 and f"column '{column}'" in refusal.text
    assert (answer["task"], sorted(r["label"] for r in answer["ranking"])) == (2, [*"xyz"])
    assert [http.get(f"/api/blocks/{h}").json()["task"] for h in (7, answer["height"])] == [1, 2]

    cluster.kill("observer")
    change_settings(cluster.homes["observer"], keep_blocks=5)
    cluster.start()
    wait_until(lambda: get_report(cluster, "observer").responsive)
    wait_until(lambda: [p["round"] for p in http.get("/api/history").json()] == [*range(26, 31)])
    assert len(http.get("/api/blocks").json()) == 5
    assert http.get("/api/blocks/7").status_code == 404
    assert_chains_agree(cluster)
