"""What the names of columns say about their roles."""

import re
from collections.abc import Iterable, Sequence

from fastrec.io.table import Table


def _names(words: str, *suffixes: str) -> list[str]:
    return [word + suffix for suffix in suffixes or [""] for word in words.split()]


_USERS = "user uid customer member reviewer visitor client person reader account"
_ITEMS = (
    "item iid movie film product book isbn asin sku song track artist article game business "
    "anime joke title movietitle booktitle"
)
ROW_NUMBER_NAMES = ("", "unnamed0", "index")  # of the first column that pandas and R write
NEUTRAL_NAMES = ("value", "values")  # which do not say whether they are ratings or counts
TITLES = _names("title itemtitle movietitle booktitle producttitle itemname productname")
# In order of preference, as `plain_name` spells them.
USUAL_NAMES = {
    "user": [*_names(_USERS, "id", "", "name"), *_names("session visit", "id"), "session"],
    "item": [
        *_names(_ITEMS, "id"),
        *_names("stock item product article", "code"),
        *_names(_ITEMS, "", "name"),
    ],
    "rating": [
        *_names("rating ratings bookrating userrating score stars overall grade vote"),
        *NEUTRAL_NAMES,
    ],
    "weight": [
        *_names("weight confidence strength quantity qty units count counts cnt frequency freq"),
        *_names("play listen click view visit purchase order event", "s", "count"),
        *_names("hours hoursplayed minutes playtime playtimeforever watchtime dwelltime msplayed"),
    ],
    "event": _names("event action behavior behaviour interaction activity", "type", ""),
    "time": [
        *_names("timestamp time date datetime ts ratedat createdat unixreviewtime"),
        *_names("event invoice order purchase transaction", "timestamp", "time", "date"),
        *_names("day year"),
    ],
}
# Names that contradict a role that position or content would give.
NOT_AN_ID = re.compile(
    r"id|(invoice|order|transaction|receipt|review|rating|row|line|event)(id|no|number)"
    r"|invoice|.*price|country"
)
NOT_A_MEASURE = re.compile(
    r".*(id|number|code|price|cost|index|rank|position|phone)|(invoice|order|line|row)no?"
    r"|age|zip|sex|gender|revenue|discount|tax|lat|lon|latitude|longitude"
    r"|(release|birth|signup|publi|regist|expir).*"
)
TIME_NAME = re.compile(r".*(time|date|stamp|edat|edon|when)|(time|date).*")
OPINION_NAME = re.compile(r"like|recommend|thumb|vot")


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def role_named(name: str) -> str | None:
    return next((role for role, names in USUAL_NAMES.items() if plain_name(name) in names), None)


def name_of(table: Table, index: int) -> str:
    """How a flag would name the column."""
    return (table.names[index] if table.names else "") or str(index + 1)


def listed_columns(table: Table, columns: Iterable[int]) -> str:
    return ", ".join(repr(name_of(table, index)) for index in columns)


def column_flag(role: str) -> str:
    return f"--{role}-column ({role}=)"


def first_named(table: Table, names: Iterable[str], among: Iterable[int]) -> int | None:
    places = {plain_name(name_of(table, index)): index for index in reversed(list(among))}
    return next((places[name] for name in names if name in places), None)


def title_names(item: str) -> list[str]:
    """The names that a column of titles may have, beside a column of items called `item`."""
    stem = re.sub(r"(id|code)$", "", plain_name(item))
    return [*_names(stem, "name", "title"), *TITLES, "description"]


def find_id_column(names: Sequence[str], role: str) -> int | None:
    """The column of a feature table that is named for the id. `artist` or `title` is a feature."""
    plain = [plain_name(name) for name in names]
    first, *others = (name for name in USUAL_NAMES[role] if name.endswith("id"))
    usual = first, role, "id", *others, *(("isbn", "asin", "sku") if role == "item" else ())
    return next((plain.index(name) for name in usual if name in plain), None)
