"""That the codes in the sources and the words in advice.toml belong together."""

import re

import tomllib
from support import ROOT

WORDS = tomllib.loads((ROOT / "user/rules/advice.toml").read_text())
SOURCES = "".join(
    path.read_text()
    for pattern in ("user/**/*.cc", "include/**/*.h", "user/rules/libraries/*.toml")
    for path in ROOT.glob(pattern)
)


def test_all_words_are_used():
    assert [code for code in WORDS if f'"{code}"' not in SOURCES] == []


def test_every_code_has_words():
    """A code is the only kind of string with an underscore that begins an advice, or is one of its two branches."""
    statements = re.findall(r"(?:\b[aA]dvice\b(?: =|\{)|Advise\(|return \{)[^;]*", SOURCES)
    codes = {code for text in statements for code in re.findall(r'(?:^advice = |[{?:]\s*)"([a-z]+(?:_[a-z]+)+)"', text)}
    assert len(codes & set(WORDS)) > 50
    assert codes - set(WORDS) == set()


def test_the_manual_explains_every_role_and_key_of_the_rule_files():
    manual = (ROOT / "docs/rules.md").read_text()
    roles = re.search(r"kFrameRoleNames = \{(.*?)\}", (ROOT / "user/rules/frame_roles.h").read_text(), re.DOTALL)[1]
    roles += re.search(r"kNameLists = \{(.*?)\}", (ROOT / "user/rules/name_lists.h").read_text(), re.DOTALL)[1]
    keys = re.findall(r"TableWith\([^{;]*\{(\".*?)\}", (ROOT / "user/rules/rule_files.cc").read_text(), re.DOTALL)
    names = set(re.findall(r'"(\w+)"', roles + "".join(keys)))
    assert len(names) > 40
    assert {name for name in names if not re.search(rf"`\[*{name}\]*`", manual)} == set()
