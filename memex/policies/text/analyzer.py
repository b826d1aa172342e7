"""Text to search terms, the same for every index: stems, identifiers with their parts, and CJK n-grams."""

import re
import threading
import unicodedata
from itertools import chain

import Stemmer
from xxhash import xxh3_64_intdigest

from memex.policies.text.escapes import unescape

# Scripts written without spaces: Thai, kana, Han and, for its particles, Hangul.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0002ffff"
_LETTERS = rf"[^\W{UNSPACED}]{{1,64}}"
_WORD = re.compile(rf"[{UNSPACED}]{{1,64}}|{_LETTERS}(?:[-./:@'’]{_LETTERS}){{0,8}}")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W_]+")
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$", re.IGNORECASE)
_ACCENT = re.compile("[\u0300-\u036f]")
_JOINER = re.compile(r"[-./:@'’]")
_KEPT_RUNS, _KEPT_CHARS = 87_000, 64

_STOP_WORDS = """a about after again all also am an and any are as at be because been being but by ca can could did do
does doing for from had has have having he her here hers him his how i if in into is it its just me might more most
much my myself of on once or our ours out over own shall she should so some such than that the their theirs them then
there these they this those through to too up us very was we were what when where which while who whom whose why will
with wo would you your yours
的 了 是 在 我 你 他 她 它 们 吗 呢 吧 啊 和 与 就 都 也 很 这 那 么 什 什么 我的 你的 我们 一个"""
_STOP = frozenset(_STOP_WORDS.split())
# Word forms that a suffix stripper cannot join; the first of each group stands for the rest.
_FORMS = """begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
child/children/kid/kids choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk drive/drove/driven
eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found fly/flew/flown foot/feet
forget/forgot/forgotten get/got/gotten
give/gave/given go/went/gone grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led
learn/learnt lend/lent lose/lost make/made man/men mean/meant meet/met mouse/mice pay/paid person/people
ride/rode/ridden
run/ran say/said see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept speak/spoke/spoken
spend/spent stand/stood steal/stole/stolen swim/swam/swum take/took/taken teach/taught tell/told think/thought
throw/threw/thrown tooth/teeth understand/understood wake/woke wear/wore/worn win/won woman/women write/wrote/written
favorite/favourite color/colour mother/mom/mum father/dad"""
_BASE = {form: group.split("/")[0] for group in _FORMS.split() for form in group.split("/")}
_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


def text_hash(text: str) -> int:
    """A 63-bit hash of any string, lone surrogates included."""
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass")) >> 1


def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(_BASE.get(word, word)))


def _forms(word: str) -> list[str]:
    if word.isascii() and word.isalpha() and word[1:].islower():
        return [] if (word := word.lower()) in _STOP else [_stem(word)]
    if _UNSPACED.match(word):
        grams = (*word, *(word[at : at + 2] for at in range(len(word) - 1)))
        return [gram for gram in grams if gram not in _STOP]
    if not word.isascii():
        word = _ACCENT.sub("", unicodedata.normalize("NFKD", word))
    word = _CLITIC.sub("", word)
    whole = word.casefold()
    names = _JOINER.split(word)
    parts = [part.casefold() for name in names for part in (_PART.findall(name) if name.isascii() else [name])]
    if len(parts) < 2:
        return [_stem(part) for part in parts if part not in _STOP]
    forms = [whole, *map(str.casefold, names), *map(_stem, parts)]
    return [form for form in dict.fromkeys(forms) if form not in _STOP]


class _Terms(dict[str, tuple[int, ...]]):
    """By each run of text between spaces. Looking one up takes a fifth of the time that finding its words does."""

    def __missing__(self, run: str) -> tuple[int, ...]:
        words = _WORD.findall(run)
        if words == [run]:
            found = tuple(text_hash(form) >> 32 for form in _forms(run))
        else:
            found = tuple(chain.from_iterable(map(self.__getitem__, words)))
        if "\\" in run and (plain := unescape(run)) != run:
            # `C:\new` is a path and `one\ntwo` is two lines. Nothing tells them apart, so both readings count.
            literal = () if "\\u" in run else found
            found = (*literal, *(term for term in terms(plain) if term not in literal))
        if len(run) <= _KEPT_CHARS:
            if len(self) >= _KEPT_RUNS:
                self.clear()
            self[run] = found
        return found


_terms = _Terms()


def terms(text: str) -> list[int]:
    """The terms of `text` as 31-bit hashes, in order. Nothing in it is syntax."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return list(chain.from_iterable(map(_terms.__getitem__, text.split())))
