"""Which tags do not go together. A tag is a keyword of `fit`, KEYWORD=VALUE, a special column, or a kind of world."""

_DESIGN = ("person", "weight", "judges' person", "judges' weight")
TAILORED = ("link_size", "nest", "destination feature")
_CROWDS = ("kinds", "random", "intentions")

# The product rules these out. They are drawn now and then, and must be refused; every other draw must be fitted.
REFUSED = {
    "attribute": ("reward=tabular", "intentions"),
    "bootstrap": ("kinds", "intentions", "posterior", "reward=tabular", "reward=neural", "choices in logs"),
    "discount=estimate": ("bootstrap", "folds", "method=maxent"),
    "evidence=both": _DESIGN,
    "hard constraint": ("method=lagrangian",),
    "intentions": ("horizon",),
    "posterior": ("judges' person", "judges' weight", "max_iterations"),
    "posterior of choices": ("person", "weight"),
    "preferences": ("discount=0", "ambiguous links", "gaps", "hidden actions", *TAILORED),
    "reward=neural": TAILORED,
}

# These are never drawn, for the reasons given.
UNDRAWN = [
    ("dense code would be too slow", "history", ("random", "posterior", "continuous attribute", "cluster")),
    ("dense code would be too slow", "continuous attribute", (*_CROWDS, "posterior")),
    ("the fits would be too slow", "bootstrap", ("random",)),
    ("six people cannot show a distribution, or be resampled", "few people", (*_CROWDS, "bootstrap")),
    ("the docs do not fix where the distribution is cut off", "random", ("loops",)),
    ("the docs do not fix how the gaps are filled", "gaps", TAILORED),
    ("the docs define no sum over hidden actions for it", "method=maxent", ("hidden actions",)),
    ("`rewards()` has no table for it", "reward=neural", ("attribute",)),
    ("`rewards()` has only the part that all trips share", "reward=tabular", TAILORED),
    ("the dense world has no labels for those moves", "history of links", ("reward=tabular", "reward=neural")),
    ("the dense link size is that of a link, whatever came before", "history", TAILORED),
    ("an age differs between a person's episodes", "continuous attribute", ("attributes table",)),
    ("test_cluster.py has what a cluster takes and refuses", "cluster", ("person", "attribute", *TAILORED)),
]


def _among(tags, pairs):
    return [(tag, other) for tag, others in pairs for other in others if tag in tags and other in tags]


def refused(tags):
    return _among(tags, REFUSED.items())


def undrawn(tags):
    return _among(tags, (pair for _, *pair in UNDRAWN))
