"""Directory names: their role (split, fold, unlabeled, wrapper), and reversible escapes for class names."""

import os
import re
from urllib.parse import unquote

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
ROLE_PATTERNS = {
    "train": re.compile(r"(train|training|trainval|trn)(set|data|dataset|images|imgs)?"),
    "val": re.compile(r"(val|valid|validate|validation|dev|eval|evaluation)(set|data|dataset|images|imgs)?"),
    "test": re.compile(r"(tests?|testing|holdout|heldout)(set|data|dataset|images|imgs)?"),
    "unlabeled": re.compile(r"pred|predict|predictions?|inference"),
}
# Words that do not change the meaning of a split's name, as in `final_test_set_2`.
QUALIFIER = re.compile(r"\d+|sets?|data|dataset|split|images?|imgs?|labell?ed|final|public|private|single")
UNLABELED_NAME = re.compile(
    r"(train)?(un|no|not|notyet|non|without|needs?|to|tobe)"
    r"(?P<stem>label|annotat|class|categor|sort|tag|assign)"
    r"(s|l?ed|ged|l?ing|ions?|ified|y|i[sz]ed)?(train)?|unsup(ervised)?"
    r"|(?P<prefix>.*)unlab(el|le?)l?e?d(?P<suffix>.*)"  # `unlabeled_pool`, `unlabled`
)
FOLD_NAME = re.compile(r"(cv|k)?[\W_]*(fold|split|shard)[\W_]*(\d+|(?<=[\W_])[a-z])", re.IGNORECASE)
WRAPPER_NAME = re.compile(r"images?|imgs?|data|dataset|labell?ed", re.IGNORECASE)
# Dates and numbered acquisitions, by which users subdivide a class.
ACQUISITION_NAME = re.compile(
    r"(?i)(19|20)\d\d([\W_]?\d\d)*|(batch|cam|camera|day|fold|part|patient|plate|run|scan|session|site|subject"
    r"|video|week)[\W_]*(\d+|(?<=[\W_])[a-z])"
)
# Names that Windows reserves, or that the directory listing ignores.
SYSTEM_NAME = re.compile(
    r"(?is)(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\..*)?"
    r"|__macosx|@eadir|\$recycle\.bin|thumbs\.db|desktop\.ini"
)
UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^[. ]|[. ]\Z')


def split_words(name: str) -> list[str]:
    """Lowercase words and numbers: `segTrain_2` gives seg, train and 2."""
    return [word.lower() for word in WORD.findall(name)]


def get_role(name: str) -> str | None:
    """The split that a word of `name` refers to. `test_tube` has a role too: see `is_split_name`."""
    if FOLD_NAME.fullmatch(name):
        return "train"
    words = split_words(name)
    return next((role for role, pattern in ROLE_PATTERNS.items() if any(map(pattern.fullmatch, words))), None)


def get_subject(name: str) -> list[str]:
    """The words of `name` other than its role and qualifiers: `seg_train_2` gives seg."""
    patterns = [QUALIFIER, *ROLE_PATTERNS.values()]
    return [word for word in split_words(name) if not any(pattern.fullmatch(word) for pattern in patterns)]


def is_split_name(name: str) -> bool:
    """Whether `name` states a split and nothing else."""
    return bool(FOLD_NAME.fullmatch(name) or (get_role(name) and not get_subject(name)))


def match_unlabeled_name(name: str) -> re.Match[str] | None:
    """Match `unlabeled`, Datumaro's `no_label`, FiftyOne's `_unlabeled`, `Unsorted images` and the like."""
    if name.startswith("%"):  # a class name from `escape_class_name`
        return None
    words = [word for word in split_words(name) if not QUALIFIER.fullmatch(word) or word.startswith("label")]
    return UNLABELED_NAME.fullmatch("".join(words))


def is_reserved_name(name: str) -> bool:
    """Whether a directory `name` beside class directories may be read as something other than a class."""
    return bool(match_unlabeled_name(name)) or (is_split_name(name) and name.lower() != "train")


def decode_file_name(name: str) -> str:
    """Read a file name's bytes as UTF-8 in every locale. A name that is not valid UTF-8 is unchanged."""
    try:
        return os.fsencode(name).decode()
    except UnicodeError:
        return name


def _percent_encode(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def escape_class_name(class_name: str) -> str:
    """A directory name that is safe on every system: UTF-8, percent-encoded only where needed."""
    name = UNSAFE_CHARACTER.sub(lambda match: _percent_encode(match[0]), class_name)
    if SYSTEM_NAME.fullmatch(name) or is_reserved_name(name):
        name = _percent_encode(name[0]) + name[1:]
    return os.fsdecode(name.encode(errors="surrogateescape"))


def unescape_class_name(directory_name: str) -> str:
    """Invert `escape_class_name`. A name that it would not have written, like `a%20b`, is unchanged."""
    name = decode_file_name(directory_name)
    class_name = unquote(name)
    return class_name if escape_class_name(class_name) == directory_name else name
