"""Which kind a table is, which columns it uses, and what it refuses to guess."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastrec
from fastrec.io import files
from tests.support import rows

RNG = np.random.default_rng(0)
STARS = RNG.integers(1, 6, 400)
TYPES = "user,item,action\na,x,view\na,x,Buy\nb,x,returned\n"
UNRATED = "user,item,rating\na,x,-1\na,y,7\nb,x,-1\nb,y,9\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "log").write_text(content)
        return fastrec.read_ratings(tmp_path / "log", **options)

    return read


@pytest.mark.parametrize(
    ("names", "options", "kind", "used"),
    [
        ("Plays,stuff", {}, "events", {"weight": "Plays"}),
        ("hours,stars", {}, "ratings", {"rating": "stars"}),
        ("hours,stars", {"kind": "events"}, "events", {"weight": "hours"}),
        ("price,stars", {"kind": "events"}, "events", {"weight": "stars"}),
        ("qty,price", {"kind": "ratings"}, "ratings", {"rating": "qty"}),
        ("qty,stars", {"rating": "qty"}, "ratings", {"rating": "qty"}),
        ("size,stars", {"weight": 3}, "events", {"weight": "size"}),
        ("qty,price", {"weight": "none"}, "events", {}),
        ("basket_id,UnitPrice", {}, "events", {}),
        ("orderId,liking", {}, "ratings", {"rating": "liking"}),
        ("behavior,value", {}, "events", {"weight": "value", "event": "behavior"}),
        ("action,score", {}, "ratings", {"rating": "score"}),
    ],
)
def test_names_and_options_give_the_kind(read, names, options, kind, used):
    data = read(f"user,item,{names}\na,x,2,3\nb,x,4,5\n", **options)
    assert (data.kind, data.columns) == (kind, {"user": "user", "item": "item", **used})
    assert data.ignored == tuple(name for name in names.split(",") if name not in used.values())
    assert data.rated == bool(used)
    again = fastrec.as_ratings(data.to_frame())
    assert (again.kind, rows(again)) == (kind, rows(data))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (STARS, "ratings"),
        (np.append(STARS[2:], [44, 555]), "ratings"),
        (np.where(STARS == 5, 99, STARS), "ratings"),
        (RNG.integers(0, 101, 400), "ratings"),
        (RNG.uniform(-10, 10, 400), "ratings"),
        (RNG.choice([-1, 1], 400), "ratings"),
        (RNG.integers(-10, 11, 400), "ratings"),
        (RNG.zipf(2.2, 400), "events"),
        (RNG.lognormal(5, 1.5, 400), "events"),
        (np.ones(400), "events"),
    ],
    ids=range(10),
)
def test_unnamed_values_are_ratings_on_a_scale_and_events_in_a_long_tail(read, values, kind):
    ids = np.divmod(np.arange(400), 20)
    text = pd.DataFrame([*ids, values], dtype=object).T.to_csv(header=False, index=False)
    assert read(text).kind == fastrec.as_ratings((*ids, values)).kind == kind
    assert fastrec.as_ratings(scipy.sparse.coo_array((values, ids))).kind == kind
    assert read("user,item,rating\n" + text).kind == "ratings"


def test_events_keep_their_repeats_until_they_are_read_as_ratings(read):
    data = read("user,item,plays,when\na,x,2,2021-05-02\na,x,-3,2021-05-01\n")
    assert (rows(data), data.duplicates) == ([("a", "x", 2), ("a", "x", -3)], 0)
    with pytest.warns(fastrec.FastrecWarning, match="1 earlier rating"):
        ratings = fastrec.as_ratings(data, kind="ratings")
    assert (rows(ratings), ratings.columns["rating"]) == ([("a", "x", 2)], "plays")


def test_types_multiply_weights_and_a_return_stays_negative(read):
    assert read(TYPES.replace("returned", "cart")).values.tolist() == [1, 1, 1]
    assert read(TYPES, event_weights="view=1,buy=5,returned=-5").values.tolist() == [1, 5, -5]
    log = "user,item,event,qty\na,x,1,\na,x,2,3\nb,x,3,-2\nb,y,3,2\n"
    assert read(log, event_weights={1: 0.5, 2: 4, 3: -1}).values.tolist() == [0.5, 12, -2, -2]


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (TYPES, "line 4: .*'returned'.*--event-weights", {"event": "none"}),
        ("user,item,mood\na,x,up\nb,x,down\n", "'mood'.*down=-1,up=1", {"event": "none"}),
        ("user,item,liked,shop\na,x,True,p\nb,x,False,q\n", "'liked'", {"event": "none"}),
        (UNRATED, "--missing -1.*--kind ratings", {"kind": "ratings"}),
        ("OrderNo,Ware,customer\n1,x,a\n1,y,a\n", "'OrderNo', 'Ware' with --item", {"item": 2}),
        ("2020-01-01,a,5\n2020-01-02,b,4\n", "--user-column", {"user": 2, "item": 3}),
        ("user,item,tip\na,x,\nb,x,\nc,x,4\n", "mostly empty", {"rating": "none"}),
        ("user,item,event,rating\na,x,v,\nb,x,v,\nc,x,r,4\n", "--kind", {"rating": "none"}),
        (
            "user,note,ware,stars\na,,x,1\nb,,y,2\nc,hi,z,3\n",
            "'ware'.* with --item-column",
            {"item": 3},
        ),
        ("a,x,pv\nb,x,buy\n", "'3' holds words.*--event-column", {"event": 3}),
        ("2,0.5,99,-3.5\n2,99,1.5,4\n", "users-by-items", None),
        ("12:\n7,4,2004-03-02\n8,5,2004-03-03\n", "block of rows", None),
    ],
    ids=range(12),
)
def test_what_stays_open_names_the_flag_that_settles_it(read, content, message, options):
    with pytest.raises(fastrec.DataError, match=message):
        read(content)
    if options:
        assert len(read(content, **options)) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event_weights": {"view": 1}}, "line 3: .*'buy' has no weight"),
        ({"event_weights": "view=1", "event": "none"}, "--event-column"),
        ({"event_weights": "view"}, "such as view=1"),
        ({"event_weights": {"view": np.nan}}, "such as view=1"),
        ({"kind": "logs"}, "kind"),
        ({"missing": "blank"}, "must be a number"),
        ({"rating": 3, "weight": 3}, "give one of"),
    ],
)
def test_bad_options_are_named(read, options, message):
    with pytest.raises(fastrec.FastrecError, match=message):
        read(TYPES, **options)


def test_a_value_may_stand_for_no_rating(read):
    with pytest.warns(fastrec.FastrecWarning, match="2 rows with no rating"):
        assert read(UNRATED, missing=-1).values.tolist() == [7, 9]


@pytest.mark.parametrize("name", ["event_time", "seen", "posted_at"])
@pytest.mark.parametrize("zone", ["", " UTC"])
def test_a_time_beside_a_rating_picks_the_latest(read, name, zone):
    log = f"user,item,rating,{name}\na,x,4,2022-06-02 09:00:00{zone}\n"
    with pytest.warns(fastrec.FastrecWarning, match="1 earlier"):
        assert read(log + f"a,x,2,2022-06-01 09:00:00{zone}\n").values.tolist() == [4]


@pytest.mark.parametrize("ids", [["a", None], ["a", ""], [1, np.nan], np.array([1, np.nan])])
def test_guests_are_left_out_of_arrays(ids):
    with pytest.warns(fastrec.FastrecWarning, match="1 row with no user or no item"):
        assert rows(fastrec.as_ratings((ids, ["x", "y"], [4, 2]))) == [(ids[0], "x", 4)]


@pytest.mark.parametrize("form", ["frame", "whole", "csv", "parquet"])
def test_a_shops_log_reads_the_same_whole_and_in_parts(form, tmp_path, monkeypatch):
    row = np.arange(300)
    log = pd.DataFrame(
        {
            "InvoiceNo": row // 3,
            "StockCode": row % 7,
            "Description": [f"ware {each % 7}" if each > 70 else None for each in row],
            "Quantity": row % 4 + 1,
            "action": np.where(row % 5, "buy", "refund"),
            "InvoiceDate": pd.Timestamp("2021-01-01") + pd.to_timedelta(row, "h"),
            "CustomerID": pd.Series(row % 11, dtype="Int64").where((row > 59) & (row % 9 > 0)),
        }
    )
    (path := tmp_path / "log").write_bytes(
        log.to_parquet() if form == "parquet" else log.to_csv(index=False).encode()
    )
    if form != "whole":
        monkeypatch.setattr(files, "PART_BYTES", 1500)
        monkeypatch.setattr(files, "PART_ROWS", 40)
    read, source = (fastrec.as_ratings, log) if form == "frame" else (fastrec.read_ratings, path)
    with pytest.warns(fastrec.FastrecWarning, match="87 rows with no user"):
        data = read(source, event_weights={"buy": 2, "refund": -1})
    kept = log.dropna(subset="CustomerID")
    weights = kept.Quantity * np.where(kept.action == "buy", 2, -1)
    assert rows(data) == list(zip(kept.CustomerID, kept.StockCode, weights, strict=True))
    assert data.timestamps.tolist() == [each.timestamp() for each in kept.InvoiceDate]
    assert data.titles == {str(item): f"ware {item}" for item in range(7)}
    assert (data.guests, data.ignored, data.example["user"]) == (87, ("InvoiceNo",), "5")


def test_the_titles_of_reviews_are_not_those_of_items(read):
    data = read("user_id,asin,rating,title\na,x,5,Great\nb,x,1,Awful\n")
    assert (data.titles, data.ignored) == ({}, ("title",))


@pytest.mark.parametrize("part_bytes", [files.PART_BYTES, 26])
def test_a_point_among_whole_weights_needs_a_cell_that_settles_it(read, monkeypatch, part_bytes):
    monkeypatch.setattr(files, "PART_BYTES", part_bytes)

    def weights(*cells):
        lines = "".join(f"a;x;{cell}\n" for cell in cells)
        return read(f"user;item;quantity\n{lines}").values.tolist()

    with pytest.raises(fastrec.DataError, match=r"line 3: the weight '1\.500' may have"):
        weights("2", "1.500")
    assert weights("2", "1.500", "0.25") == [2, 1.5, 0.25]
    assert weights("2", "1.5000") == weights("2.000", "1.500") == [2, 1.5]
