"""All the wording that recall knows, in English and Chinese.

Cues are weak evidence beside the encoder's. They stand in for `kinds` where there is no encoder, and models that users
have trained read some of them.
"""

import re

from memex.policies.text import dates
from memex.policies.text.analyzer import terms

_READ_CHARS, _OPENING_CHARS = 1000, 600
_CLIENT_TAGS = ("system-reminder", "environment_details", "environment_context")

_ACKNOWLEDGES = re.compile(
    r"(?:\W|ok(?:ay)?|yes|yeah|no|sure|thanks?|you|thx|great|good|nice|cool|perfect|got it|sounds|go|on|ahead|continue"
    r"|please|hi|hello|hey|bye|好的?|谢谢|嗯|继续|你好){0,40}"
)
_RULES = re.compile(
    r"(?:^|[.!] |please )(?:always|never|do not|don't|remember)\b"
    r"|\b(?:i prefer|i'd rather|from now on|whenever i|when i ask)\b|以后都|请记住|我更喜欢"
)

# Of a page, in lower case.
CORRECTS = re.compile(
    r"\b(?:actually|correction|instead|no longer|from now on|scratch that|i meant|is now|are now|updated?|changed?"
    r"|moved|rescheduled|switched|increased|reduced|extended|adjusted)\b|更正|改成|改为|改到|换成|其实|不再|说错"
)
ANSWERS = re.compile(r"(?:thank|yes|yeah|yep|no\b|ok|sure|hmm|wow|great|got it|sounds|that|th[eo]se|this|谢谢|好的)")
FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b|我")
DANGLES = re.compile(r"\b(?:it|that|this|them|th[eo]se)\W{0,3}$")
"""It ends on a word that points outside the sentence."""

# Of a question.
FOLLOW_UP = re.compile(
    r"^\W*(?:and|but|also|so|what about|how about|why)\b|\b(?:it|that|those|them|they|he|she|him|her|there|one|other)\b"
    r"|呢|另一|那个|它",
    re.IGNORECASE,
)
TO_ASSISTANT = re.compile(
    r"\b(?:did you|you(?:'ve| have| had)? (?:\w+ly )?(?:\w+[^e\W]ed|said|told|gave|wrote|made|sent|were|came up)"
    r"|your (?:\w+ )?(?:answer|advice|suggestion|recommendation|explanation|list|reply|response|plan)s?"
    r"|our (?:previous|last|earlier) (?:\w+ )?(?:conversation|chat|discussion)|we (?:discussed|wrote))\b"
    r"|你(?:之前|以前|曾经?|刚才|上次|当时)?(?:给我|跟我|和我|向我)?(?:说|推荐|建议|提到|告诉|写)",
    re.IGNORECASE,
)
REQUESTS = re.compile(
    r"\b(?:(?:can|could|would) you|(?:how|what) (?:do|should|can) i|suggest\w*|recommend|what are some"
    r"|any (?:tips|ideas|advice))\b|^(?:please|write|give|show|explain|help)\b|帮我|怎么办|推荐一",
    re.IGNORECASE,
)
OF_SELF = re.compile(r"\b(?:I|[Mm]y)\b|我")
OVERVIEW = re.compile(
    r"\b(?:summar(?:y|i[sz]e)|recap|(?:overview|outline) of (?:my|our|this|how|what)"
    r"|(?:have|did) we (?:cover|discuss|talk)(?:ed)?(?: about)?(?: so far| today)?(?=\W*$))\b|总结|回顾|概括",
    re.IGNORECASE,
)
LISTS = re.compile(
    r"\b(?:how (?:many|often)|(?:list|name|all|each|every one) (?:all|of|the|my|our|every)|in (?:total|all)|altogether"
    r"|total (?:number|amount|cost|of)|(?:what|which|in) order|everything)\b|哪些|所有|多少[个次]|几[个次]|一共|总共",
    re.IGNORECASE,
)
"""It asks for a list, a count or a sum, which is wrong if one item is missing."""
OWN_PAST = re.compile(
    r"\b(?:(?:did|have|had) (?:I|we)|(?:I|we)(?:'ve| have| had)? (?:brought up|mentioned|said|told|raised|discussed))\b"
    r"|我(?:之前|以前|曾经?)?(?:说过|提到|提过)",
    re.IGNORECASE,
)
LOOKS_BACK = re.compile(
    r"\b(?:remind|remember|recall|forg[eo]t|earlier|previous(?:ly)?|last time|so far|ago|back to)\b"
    r"|记得|之前|以前|上次|曾",
    re.IGNORECASE,
)
FRAMING = frozenset(
    terms(
        "remind remember recall tell mention conversation chat earlier previous previously please wondering many "
        "kind type say discuss talk summary summarize recap 记得 请问 之前 告诉 曾经 提到"
    )
)
"""Words that say that something is asked for, not what."""
OF_THE_WHOLE = FRAMING | frozenset(
    terms(
        "give brief short quick overview outline whole entire everything far thing topic subject point main key cover "
        "done happen went list today session thread history start beginning now 总结 回顾 概括 一下 对话 聊天 内容"
    )
)
"""A request for a summary that has only these words is about the whole conversation, not about one subject in it."""


def spoken(text: str) -> str:
    """A user message without the blocks that its client added."""
    for tag in _CLIENT_TAGS if "</" in text else ():
        first, *rest = text.split(f"<{tag}>")
        text = first + "".join(part.rpartition(f"</{tag}>")[2] for part in rest)
    return text


def undated(text: str) -> str:
    """A message without the timestamp that opens it, unless that is all of it."""
    return text[dates.stamp(text).end :] or text


def states_rule(text: str) -> bool:
    """Whether a user's message opens with something that is meant to last."""
    return bool(_RULES.search(text[:_OPENING_CHARS].lower()))


def is_acknowledgement(message: str) -> bool:
    """Whether it only agrees, thanks or says to go on."""
    text = undated(spoken(message).strip())
    return len(text) <= _READ_CHARS and bool(_ACKNOWLEDGES.fullmatch(text.lower()))
