"""The part of a user's message that they wrote themselves, and did not paste, quote or have a program fill in.

A profile puts its lines into every later prompt as the user's standing wishes, so a rule inside a web page or a letter
must never get there. Where the shape of a message leaves doubt, the text is left out: recall can still find it.
"""

import re

from memex.policies.text.tags import outside_tags

_SPEAKER_TAGS = re.compile(r"</?(?:task|user_query|user_message|user_request|userRequest|feedback|answer)>")
"""Some clients wrap the user's own words in these."""
_GAP = "\n\x00\n"
"""Stands where a block with a clear end has been taken out."""
_BLOCKS = re.compile(
    r"^[ \t]*(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)"
    r'|(?P<quotes>"""|\'\'\')(?s:.*?)(?:(?P=quotes)|\Z)'
    r"|^[ \t]*(?:-{3,}|={3,}|\*{3,}|_{3,}).*$(?s:.*?)(?:^[ \t]*(?:-{3,}|={3,}|\*{3,}|_{3,}).*$|\Z)"
    r"|^(?:[ \t]*>|\t| {4}).*$",
    re.MULTILINE,
)
_QUOTATION = re.compile(
    r'"[^"]*"|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」|(?<!\w)[\'‘](?=\w)[^\n]{12,400}?[.!][\'’](?!\w)'
)
_QUOTED_WORDS = 4
"""A shorter quotation is a name or a term within the user's own sentence."""
_COLON = re.compile(r":(?=\s|\Z)|：")
_OWN_LEAD = re.compile(
    r"\b(?:about me|(?:my|our|new|some|few|ground|house|two|three) (?:\w+ )?"
    r"(?:rules?|preferences?|conventions?))\b.{0,40}$"
    r"|^\W*(?:(?:please |and |also |one |a )*(?:remember|note|keep in mind|rule|reminder|important|correction|update)"
    r"(?: this| that)?|actually|also|btw|by the way|fyi|ps|from now on|going forward|one more thing|for the record"
    r"|请?记住|注意|更正)\W*$",
    re.IGNORECASE,
)
"""Words before a colon which show that the text after it is still the user's own."""
_DOCUMENT = re.compile(
    r"^(?:dear [^\n.!?]{1,60}[,:!]|to whom it|#{1,6} \w|https?://\S+$|\[[^\]\n]{1,200}\]$|[{\[]\s*[\"{]|<[a-z!]"
    r"|(?:sincerely|(?:kind|best|warm) regards|regards|yours \w+|best wishes|best|cheers|love),?$|尊敬的|亲爱的)",
    re.IGNORECASE | re.MULTILINE,
)
"""A line that belongs to a letter, a page or a program's output."""
_POINTS_AT_TEXT = re.compile(
    r"\b(?:the (?:following|above|attached)|(?:text|see|is) (?:below|above)|(?:pasted|copied|forwarded)\b"
    r"|(?:summari[sz]e|translate|proofread|rewrite|review|reply to|respond to|answer|read|explain"
    r"|shorten|think (?:of|about))"
    r" (?:this|these|it)|tl;?dr|what does (?:this|it) (?:mean|say)"
    r"|(?:this|here is (?:an?|the)|here's (?:an?|the)) (?:\w+ )?"
    r"(?:letter|e-?mail|message|text|article|page|post|note|document|notice))\b"
    r"|以下|下面|上面|这封|这段|这篇",
    re.IGNORECASE,
)
_MOST_TYPED_CHARS = 1200
"""Of a longer message in several paragraphs, most is likely to be pasted."""


def own_words(message: str) -> str:
    """What the user typed of this message, as far as its shape shows that."""
    text = outside_tags(_SPEAKER_TAGS.sub("\n", message), _GAP)
    text = _QUOTATION.sub(_unless_a_term, _BLOCKS.sub(_GAP, text))
    stretches = [_before_an_introduction(one) for one in text.split(_GAP)]
    own = "\n".join(stretches).strip()
    # A text that is only pointed at has no clear end, and may stand on either side of the words that point at it.
    if stretches == [text] and _POINTS_AT_TEXT.search(text):
        return ""
    is_long = len(own) > _MOST_TYPED_CHARS and "\n" in own
    return "" if is_long or _DOCUMENT.search(own) else own


def _unless_a_term(quotation: re.Match[str]) -> str:
    is_term = len(quotation[0].split()) < _QUOTED_WORDS and quotation[0][-2] not in ".!。" and len(quotation[0]) < 40
    # The mark keeps the sentence around a quotation from being taken for a whole statement.
    return quotation[0] if is_term else "{}" + _GAP + "{}" * (quotation[0][-2] not in ".!。")


def _before_an_introduction(text: str) -> str:
    """A colon introduces somebody else's text, as in "She wrote:" or "Result:", unless it is known not to."""
    for colon in _COLON.finditer(text):
        lead = re.split(r"[.!?。]\s|\n", text[max(0, colon.start() - 200) : colon.start()])[-1]
        if not _OWN_LEAD.search(lead):
            return text[: colon.end()]
    return text
