"""The names by which columns are known. Each pattern is for a name as `plain` leaves it."""

import re

# In any data.
TIME = re.compile(
    r"(event|click|order|invoice|transaction|purchase|review|unixreview|unix|request|log|created)?"
    r"(time|timestamp|date|datetime|ts)(utc|ms)?|created(at|utc)?|day|when"
)

TEXT = re.compile(r"text|content|sentence|body|document")

# In tables.
LABEL = re.compile(r"label|class|target|y")
OUTCOME = re.compile(
    r"(is|has|was)?(click(ed)?|churn(ed)?|survived|converted|conversion|purchased|bought|fraud|spam|default(ed)?|exited"
    r"|attributed|attrition|outcome|diagnosis|sentiment|species|income)"
)
MEASURED_OUTCOME = re.compile(r"(sale|house)?price|(median)?(house)?value|sales|score|rating|quality|charges|outcome")
ROW_NUMBER = re.compile(r"(row)?(index|number|no)|row|.*id")
ROW_ID = re.compile(r"(row|example|sample)?id")
_CODE = re.compile(r"(.*[^a-z])?(id|idx|code|zip|zipcode|postcode|type|category|cat)|.*[a-z](Id|ID|Code)")
_COUNTING = re.compile(r"(n|num|number|no|count|total)[^a-z].*")
_CODED_THING = re.compile(r"(user|item|site|store|shop|product|customer|campaign|advertiser|app|device|movie|ad)(id)?")

# In edges and pairs.
_STEM = "(node|vertex|id|user|item|protein|gene|name|v|n)"
_THINGS = "item|movie|film|anime|product|song|track|artist|book|game|business|venue|place|poi|video|recipe|paper"
SOURCE = re.compile(rf"(source|src|from|start|origin|head)(node)?(id)?|{_STEM}(id)?[1a]|u")
TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)(node)?(id)?|{_STEM}(id)?[2b]|v")
USER = re.compile(r"(user|customer|member|reviewer|visitor|buyer|reader|household|shopper|client|u)(id|idx|name|key)?")
LIKE_A_USER = re.compile(r"(author|session|playlist|basket|order)(id|idx|name)?")  # Where no column is a user.
ITEM = re.compile(rf"({_THINGS}|article|location)(s|ids?|idx|name|list)?|asin|isbn|sku|iid|stockcode")
LIKE_AN_ITEM = re.compile(r"tag(s|id|idx|name)?")
NODE = re.compile(r"(node|vertex|entity)(id)?|id|name")
NODE_LABEL = re.compile(r"(label|class|group|community|category)\d?")
SPLIT = re.compile(r"split|fold|set|subset|partition|(train|val|valid|test)mask")
WEIGHT = re.compile(r"(edge)?weights?|w|wt|value|count|strength|(combined)?score")
RATING = re.compile(r".*ratings?|stars?|grade|overall|vote|review|r")
COUNT = re.compile(r".*(counts?|plays|views|visits|clicks|listens|purchases|quantity|qty)")
TRUTH = re.compile(r"label|target|y|(is|has|was)?(click|clicked|like|liked|bought|purchased|converted|relevant|true)")
NO_WEIGHT = re.compile(r".*(time|date|year|id|type|label|key|sign|category|genre|class|group|itude).*|ts?|lat|lon|lng")
COST = re.compile(r".*(price|cost|distance|length|position|rank)")  # More of it need not be a stronger link.
UNRATED = re.compile(r".*(amount|duration|category|genre|class|group)")  # Its low values are no dislikes.
ATTRIBUTE = re.compile(r".*(type|label|event|action|behaviou?r|note|comment|text|title|summary)s?")


def is_code_name(name: str) -> bool:
    """Such as zip, store_id or userId. It takes the name as it is written."""
    lowered = name.lower()
    if _COUNTING.fullmatch(lowered):
        return False
    return any(map(_CODE.fullmatch, [name, lowered])) or bool(_CODED_THING.fullmatch(lowered))
