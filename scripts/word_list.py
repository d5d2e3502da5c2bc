"""Print Wordle's words, given the dictionary of Debian's package wamerican-small.

python scripts/word_list.py /usr/share/dict/american-english-small > common/tasks/wordle/words.txt
"""

import codecs
import random
import re
import sys
from pathlib import Path

SLURS = codecs.decode("ovgpu puvax qlxrq sntbg chffl fvffl juber", "rot13").split()
ROMAN_NUMERAL = r"c{0,3}(xc|xl|l?x{0,3})(ix|iv|v?i{0,3})"
ENDINGS = {r"(?<!s)s$": "", "es$": "", "ies$": "y", "(?<=e)d$": "", "ed$": "", "ied$": "y"}


def is_inflected(word: str, dictionary: set[str]) -> bool:
    stems = {re.sub(ending, replacement, word) for ending, replacement in ENDINGS.items()}
    return bool(stems - {word} & dictionary)


def main(path: Path) -> None:
    dictionary = set(path.read_text(encoding="utf-8").split())
    words = sorted(
        word
        for word in dictionary
        if re.fullmatch("[a-z]{5}", word)
        and not (is_inflected(word, dictionary) or re.fullmatch(ROMAN_NUMERAL, word))
        and word not in SLURS
    )
    random.Random(0).shuffle(words)  # so that every prefix is a fair sample
    print(*words, sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
