import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h5py
import pytest
from support import encoded, picture
from test_source import zipped

from dermai.config import typed_source
from dermai.data.sources import download
from dermai.data.sources.dataset import open_dataset
from dermai.errors import InputError
from dermai.networks.weights import with_kerass_download

FILES = {
    1: b"image_id,dx\na,mel\nb,nv\nISIC_0035068,nv\n",
    2: zipped({"a.bmp": encoded(picture(0, (500, 400)), "BMP"), "b.png": encoded(picture(1))}),
}


@pytest.fixture
def dataverse(tmp_path, monkeypatch):
    """A local Dataverse that redirects, and spoils its next answers for the zip as `faults` says."""
    requests, faults = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/api"):
                self.send_response(303)
                self.send_header("Location", "/store/" + self.path.rpartition("/")[2])
                return self.end_headers()
            number, start = int(self.path[7]), int(self.headers["Range"][6:-1])
            requests.append((self.path, start))
            fault = faults.pop(0) if faults and number == 2 else None
            body = FILES[number][0 if fault == "no ranges" else start :]
            body = b"Please wait" if fault in ("accepted", "page") else body
            self.send_response({"busy": 503, "accepted": 202, "page": 200, "no ranges": 200}.get(fault, 206))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write({"cut": body[:70_000], "corrupt": body[::-1]}.get(fault, body))

        def log_message(self, *_):
            pass

    names = {1: "HAM10000_metadata", 2: "images.zip"}
    files = [download.RemoteFile(names[n], n, len(body), hashlib.md5(body).hexdigest()) for n, body in FILES.items()]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setitem(download.DATASETS, "ham10000", files)
        monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
        monkeypatch.setenv("DERMAI_DATAVERSE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield requests, faults
        server.shutdown()


def test_download_is_read_once_with_its_licence(dataverse, capsys):
    for _ in range(2):
        with open_dataset([typed_source("ham10000")]) as dataset:
            assert dataset.table["label"].tolist() == ["mel", "nv"]
    assert dataverse[0] == [("/store/1?format=original", 0), ("/store/2", 0)]
    assert "CC BY-NC 4.0" in capsys.readouterr().err


@pytest.mark.parametrize("faults", [["busy", "busy"], ["corrupt"], ["cut"], ["cut", "no ranges"]])
def test_faults_are_retried(dataverse, faults):
    dataverse[1].extend(faults)
    assert (download.download("ham10000") / "images.zip").read_bytes() == FILES[2]


def test_a_later_run_goes_on_where_a_failed_one_stopped(dataverse):
    dataverse[1].extend(["cut", *["busy"] * download.ATTEMPTS])
    with pytest.raises(InputError, match="Run again"):
        download.download("ham10000")
    assert (download.download("ham10000") / "images.zip").read_bytes() == FILES[2]
    assert dataverse[0][-1][1] > 0


@pytest.mark.parametrize("reply", ["accepted", "page"])
def test_a_reply_that_is_not_the_file_leaves_what_was_fetched(dataverse, reply):
    dataverse[1].extend(["cut", reply])
    assert (download.download("ham10000") / "images.zip").read_bytes() == FILES[2]
    assert dataverse[0][-1][1] == dataverse[0][-2][1] > 0


def test_a_killed_download_of_keras_weights_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    (tmp_path / "models").mkdir()
    with h5py.File(tmp_path / "models/whole.h5", "w") as file:
        file["weights"] = range(10_000)
    (tmp_path / "models/cut.h5").write_bytes((tmp_path / "models/whole.h5").read_bytes()[:5000])
    assert with_kerass_download(lambda _: [path.name for path in (tmp_path / "models").iterdir()]) == ["whole.h5"]


def test_a_wrong_checksum_is_never_kept(dataverse, tmp_path):
    dataverse[1].extend(["corrupt"] * 20)
    with pytest.raises(InputError, match="checksum"):
        download.download("ham10000")
    assert not list(tmp_path.rglob("images.zip"))
