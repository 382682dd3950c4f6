import base64
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import Workspace, encoded, wait_for


@pytest.fixture
def image(test_images):
    return min(test_images.rglob("*.png"))


def post(url, content):
    return httpx.post(f"{url}/predict", files={"file": content}, timeout=60)


def stored(trained, model, image):
    return trained.table(f"reports/predictions/{model}.csv").set_index("image_id").loc[image.stem].iloc[2:].to_dict()


def test_the_api_gives_the_scored_probabilities_on_loopback(trained, served, image):
    _, url, process = served
    answer = post(url, image.read_bytes()).json()
    assert answer["probabilities"] == pytest.approx(stored(trained, answer["model"], image), abs=0.002)
    assert "/predict" in httpx.get(f"{url}/openapi.json").json()["paths"]
    assert {item.laddr.ip for item in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    assert httpx.get(url, headers={"Host": "elsewhere.example"}).status_code == 400


def test_bad_and_oversized_uploads_get_4xx(served):
    url = served[1]
    assert post(url, b"text").status_code == 400
    assert httpx.post(f"{url}/predict").status_code == 422
    assert post(url, encoded(Image.new("1", (9000, 9000)))).status_code == 413
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 10) as connection:
        headers = "Host: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 999999999"
        connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)
    chunks = iter([b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', *[bytes(2**20)] * 65])
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert httpx.post(f"{url}/predict", content=chunks, headers=headers).status_code == 413


def test_several_files_are_answered_by_name_or_jointly(served, test_images):
    url = served[1]
    photos = [("file", (path.name, path.read_bytes())) for path in sorted(test_images.rglob("*.png"))[:2]]
    alone = [httpx.post(f"{url}/predict", files=[photo]).json() for photo in photos]
    *answers, failure = httpx.post(f"{url}/predict", files=[*photos, ("file", ("notes.txt", b"text"))]).json()
    assert answers == alone
    assert [answer["file"] for answer in answers] == [name for _, (name, _) in photos]
    assert (failure["file"], failure["status"]) == ("notes.txt", 400)
    joint = httpx.post(f"{url}/predict?joint=true", files=photos).json()
    assert joint["probabilities"]["mel"] == pytest.approx(sum(item["probabilities"]["mel"] for item in alone) / 2)
    assert joint["malignancy"] == pytest.approx(sum(joint["probabilities"][name] for name in ("mel", "bcc", "akiec")))
    assert httpx.post(f"{url}/predict", files=photos * 51).status_code == 413


def test_a_new_champion_takes_over_without_a_dropped_request(served, image):
    workspace, url, _ = served
    seen, deadline = [post(url, image.read_bytes()).json()["model"]], time.monotonic() + 90
    with workspace.start("dermai", "promote", "tl-a"):
        while seen[-1] != "tl-a" and time.monotonic() < deadline:
            seen.append(post(url, image.read_bytes()).raise_for_status().json()["model"])
    assert list(dict.fromkeys(seen)) == ["attention", "tl-a"]


def test_health_says_when_the_champion_cannot_be_loaded(served):
    workspace, url, _ = served
    serving = httpx.get(f"{url}/health").json()["version"]
    trunk = next(workspace.root.glob("mlruns/**/b-trunk-*.onnx"))
    hidden = trunk.rename(trunk.with_suffix(".hidden"))
    copy = workspace.client.copy_model_version("models:/dermai-tl-b/1", "dermai")
    workspace.client.set_registered_model_alias("dermai", "champion", copy.version)
    wait_for(lambda: httpx.get(f"{url}/health").json()["status"] == "degraded", 30)
    health = httpx.get(f"{url}/health").json()
    assert (health["version"], trunk.name in health["problem"]) == (serving, True)
    hidden.rename(trunk)
    wait_for(lambda: httpx.get(f"{url}/health").json()["status"] == "ok", 30)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG")])
def test_a_burst_of_huge_photos_stays_in_bounds_on_many_cores(trained, image, mode, kind):
    huge = encoded(Image.open(image).resize((8200, 6150), Image.Resampling.NEAREST).convert(mode), kind)
    with Workspace(trained.root, DERMAI_CORES="16").server("dermai", "serve", "--model", "tl-a") as (url, process):
        post(url, image.read_bytes())
        server = psutil.Process(process.pid)
        idle = peak = server.memory_info().rss
        with ThreadPoolExecutor(32) as pool:
            replies = [pool.submit(httpx.post, f"{url}/predict", files={"file": huge}, timeout=300) for _ in range(32)]
            while not all(reply.done() for reply in replies):
                peak = max(peak, server.memory_info().rss)
                assert httpx.get(f"{url}/health", timeout=10).is_success
        assert {reply.result().status_code for reply in replies} == {200}
        assert peak - idle < 1.5e9


@pytest.mark.slow
def test_a_stalled_upload_is_timed_out_and_does_not_block_shutdown(trained):
    start = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
    with trained.server("dermai", "serve", "--model", "tl-a") as (url, process):
        for stops in (False, True):
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 40) as connection:
                connection.sendall(start + b"Content-Length: 9999\r\n\r\n--x")
                if stops:
                    time.sleep(0.5)
                    process.terminate()
                    process.wait(15)
                else:
                    assert b" 408 " in connection.recv(100)


def test_mlflow_models_serve(trained, image, tmp_path):
    elsewhere = Workspace(tmp_path, MLFLOW_TRACKING_URI=trained.store)
    with elsewhere.server(
        "mlflow", "models", "serve", "-m", "models:/dermai-voting@current", "--env-manager", "local"
    ) as (url, _):
        records = [{"image": base64.b64encode(image.read_bytes()).decode()}]
        (answer,) = httpx.post(f"{url}/invocations", json={"dataframe_records": records}).json()["predictions"]
    assert answer["mel"] == pytest.approx(stored(trained, "voting", image)["mel"], abs=0.002)


def test_the_mlflow_ui_opens_on_the_ranked_runs(served, page):
    workspace = served[0]
    board = workspace.table("reports/leaderboard.csv").set_index("model")["val_rank"]
    page.set_viewport_size({"width": 1400, "height": 900})
    with workspace.server("dermai", "ui") as (url, _):
        page.goto(url)
        expect(page.get_by_role("columnheader").filter(has_text="val_balanced").first).to_be_in_viewport(timeout=60_000)
        tops = {name: page.get_by_role("link", name=name, exact=True).first.bounding_box()["y"] for name in board.index}
        assert board[sorted(tops, key=tops.get)].is_monotonic_increasing
        model_id = workspace.client.get_model_version("dermai", "1").source.removeprefix("models:/")
        refusal = httpx.delete(f"{url}/ajax-api/2.0/mlflow/logged-models/{model_id}")
        assert (refusal.status_code, "dermai version" in refusal.text) == (400, True)


@pytest.mark.slow
def test_32_clients_for_a_minute_meet_no_error_and_flat_memory(served, image):
    _, url, process = served
    content = encoded(Image.open(image).resize((600, 450)), "JPEG", quality=100)

    def load(seconds):
        def client(_):
            with httpx.Client(timeout=60, verify=False) as session:
                while time.monotonic() < deadline:
                    session.post(f"{url}/predict", files={"file": content}).raise_for_status()

        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(client, range(32)))
        return psutil.Process(process.pid).memory_info().rss

    warm = load(10)
    assert load(50) < 1.1 * warm
