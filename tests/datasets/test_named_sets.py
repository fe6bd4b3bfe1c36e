"""Named sets, from made-up files in their layouts and a server on loopback."""

import dataclasses
import functools
import hashlib
import http.server
import threading
import zipfile

import pytest

import fastrec
from fastrec.datasets import named
from tests.support import rows

DOUBLE_COLONS = b"1::10::4::900\n2::10::3::901\n"
LAYOUTS = {
    "ml-100k": {"u.data": b"1\t10\t4\t900\n2\t10\t3\t901\n", "u.item": b"10|Caf\xe9, Le|x\n"},
    "ml-1m": {
        "ratings.dat": DOUBLE_COLONS,
        "movies.dat": b"10::Caf\xe9, Le::x\n",
        "users.dat": b"",
    },
    "ml-10m": {"ratings.dat": DOUBLE_COLONS, "movies.dat": "10::Café, Le::x\n".encode()},
    "ml-latest-small": {
        "ratings.csv": b"userId,movieId,rating,timestamp\r\n1,10,4.0,900\r\n2,10,3.0,901\r\n",
        "movies.csv": 'movieId,title,genres\r\n10,"Café, Le",x\r\n'.encode(),
        "links.csv": b"",
    },
}


def pack(folder, name):
    with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
        for member, content in LAYOUTS[name].items():
            archive.writestr(f"{name}/{member}", content)
    return folder / f"{name}.zip"


def assert_whole(data):
    assert rows(data) == [(1, 10, 4), (2, 10, 3)]
    assert data.timestamps.tolist() == [900, 901]
    assert data.titles["10"] == "Café, Le"


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests += 1

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(named, "HOME", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("FASTREC_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_set_is_downloaded_once(name, server, tmp_path, monkeypatch, capfd):
    checksum = hashlib.sha256(pack(tmp_path, name).read_bytes()).hexdigest()
    monkeypatch.setitem(named.SETS, name, dataclasses.replace(named.SETS[name], checksum=checksum))
    assert_whole(fastrec.load_dataset(name))
    assert_whole(fastrec.load_dataset(name.upper()))
    assert server.requests == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_sets_zip_or_folder_is_read(name, tmp_path):
    with zipfile.ZipFile(pack(tmp_path, name)) as archive:
        archive.extractall(tmp_path / "unpacked")
    for path in (f"{name}.zip", "unpacked", f"unpacked/{name}"):
        assert_whole(fastrec.load_dataset(tmp_path / path))


def test_a_wrong_checksum_is_refused_and_not_kept(server, tmp_path):
    pack(tmp_path, "ml-1m")
    with pytest.raises(fastrec.DataError, match="checksum is wrong"):
        fastrec.load_dataset("ml-1m")
    assert not list((tmp_path / "cache").iterdir())


def test_offline_the_error_says_what_to_fetch_and_how_to_pass_it(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(fastrec.DataError, match=r"fetch http.*/ml-1m\.zip .*--data ml-1m\.zip"):
        fastrec.load_dataset("ml-1m")


def test_book_crossing_is_read_from_the_users_own_copy(tmp_path):
    for name, text in {
        "Book-Ratings": 'User-ID;ISBN;Book-Rating\n"1";"007";"0"\n"2";"\\"7";"8"\n',
        "Users": 'User-ID;Location;Age\n"1";"a, b, spain";NULL\n"2";"c, \\"n/a\\", peru";"30"\n',
        "Books": 'ISBN;Book-Title;Year-Of-Publication;Publisher\n"007";"A \\"Ñ\\"; B";"0";"P"\n',
    }.items():
        (tmp_path / f"BX-{name}.csv").write_bytes(text.replace("\n", "\r\n").encode("latin-1"))
    data = fastrec.load_dataset(tmp_path)
    assert rows(data) == [(1, "007", 0), (2, '"7', 8)]
    assert rows(data.without_zeros()) == [(2, '"7', 8)]
    assert data.titles == {"007": 'A "Ñ"; B'}
    assert data.user_features.matrix.indices.tolist() == [8, 2, 7]  # spain; 25 to 34 and peru
    assert data.item_features.matrix.indices.tolist() == [12]  # no year, and the publisher
    with pytest.raises(fastrec.DataError, match="your own copy"):
        fastrec.load_dataset("book-crossing")


def test_an_unknown_name_lists_the_sets():
    with pytest.raises(fastrec.DataError, match="ml-100k, ml-1m, ml-10m, ml-latest-small"):
        fastrec.load_dataset("ml-2m")
