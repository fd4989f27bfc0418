"""The raw material of the benchmark's texts."""

FORMS = (
    "a long essay on",
    "a detailed magazine article about",
    "a long story that turns on",
    "a full lecture on",
    "a long letter to a friend about",
    "a thorough beginner's guide to",
    "a chapter of a memoir about",
    "a long radio talk on",
)
TOPICS = (
    "keeping bees in a cold climate",
    "the first railway through a mountain pass",
    "how tides shape an estuary",
    "learning the cello late in life",
    "the trade in salt",
    "a night shift in a hospital",
    "why bridges fail",
    "the migration of eels",
    "baking without an oven",
    "mapping the ocean floor",
    "the invention of paper money",
    "a village that moved uphill",
    "training a sheepdog",
    "how volcanoes make soil",
    "the last lighthouse keeper",
    "restoring an old clock",
    "sleep and memory",
    "crossing a desert on foot",
    "the rules of a fair election",
    "a chess match played by post",
    "the life of an oak",
    "repairing a friendship",
    "forecasting storms",
    "a market at dawn",
)
QUESTIONS = (
    "Who did the most for the town, and why?",
    "What went wrong first?",
    "Which repairs cost the most?",
    "How did the weather change people's plans?",
    "What should the council do next year?",
    "Can you sum up the notes for a visitor?",
    "Where did the money go?",
    "What do the notes say about the river?",
    "Which decision was the least wise?",
    "How do people here earn their living?",
    "What would you ask the mayor?",
    "Is this a good place to raise children?",
)
TIMES = (
    "Early in March",
    "After the flood",
    "On market day",
    "Before the harvest",
    "During the long frost",
    "Late one Sunday",
    "In the second week of June",
    "At the end of the war",
    "While the road was closed",
    "Soon after dawn",
    "Two winters ago",
    "On the eve of the fair",
    "When the rains stopped",
    "Around midnight",
    "Throughout the autumn",
    "Once the ice had gone",
    "A month later",
)
PEOPLE = (
    "the miller",
    "a retired judge",
    "the harbour master",
    "a young teacher",
    "the only doctor",
    "a travelling printer",
    "the mayor",
    "an old shepherd",
    "the baker",
    "a railway clerk",
    "the librarian",
    "a glass blower",
    "the night watchman",
    "a wool merchant",
    "the organist",
    "an apprentice mason",
    "the postmaster",
    "a ferry pilot",
    "the chemist",
)
DEEDS = (
    "rebuilt the wooden footbridge",
    "sold forty barrels of cider",
    "planted limes along the quay",
    "opened a reading room",
    "drained the lower meadow",
    "borrowed money for a new pump",
    "counted every chimney",
    "moved the archive upstairs",
    "bought a pair of grey horses",
    "mended the church roof",
    "wrote to the governor",
    "closed the northern gate",
    "dug a deeper well",
    "hired six carpenters",
    "painted the school yellow",
    "measured the depth of the river",
    "gave away a store of coal",
    "ordered lamps from the capital",
    "drew a map of the drains",
    "fenced off the quarry",
    "started an evening choir",
    "repaired the tower clock",
    "lowered the toll on grain",
)
REASONS = (
    "because nobody else would",
    "although the council objected",
    "to the surprise of the neighbours",
    "which took nine days",
    "since prices had doubled",
    "and was thanked in the newspaper",
    "hoping to attract visitors",
    "as the law required",
    "despite a shortage of nails",
    "with help from two cousins",
    "but the work was soon undone",
    "so that children would be safe",
    "at a cost of eighty crowns",
    "without telling anyone",
    "after a bitter quarrel",
    "and kept a careful account of it",
    "to settle an old debt",
    "though it rained all week",
    "on the advice of a stranger",
    "which later proved wise",
)
SYLLABLES = (
    "al",
    "bren",
    "cor",
    "da",
    "el",
    "fin",
    "gar",
    "hol",
    "is",
    "jor",
    "ka",
    "lin",
    "mar",
    "nor",
    "os",
    "pel",
    "quin",
    "ra",
    "sil",
    "tor",
    "ul",
    "ven",
    "wil",
    "xa",
    "yor",
    "zen",
    "bo",
    "cai",
    "dru",
    "esk",
    "fa",
    "gwen",
)
VARIABLES = (
    "result",
    "output",
    "found",
    "collected",
    "answer",
    "kept",
    "gathered",
    "outcome",
)
EDITS = (
    "Rename `$old` to `$new`.",
    "Add a docstring of one line to `$name`.",
    "Add type hints to the arguments of `$name`.",
    "Print the length of `$old` just before it is returned.",
    "Rename the function to `find_$new`.",
    "Put a short comment above the first loop.",
)
FUNCTIONS = (
    """\
def $name(orders, minimum):
    $variable = {}
    for order in orders:
        if order.status == "cancelled":
            continue
        price = order.quantity * order.unit_price
        if order.coupon is not None:
            price -= order.coupon.amount
        if price >= minimum:
            $variable.setdefault(order.customer, []).append(price)
    return $variable
""",
    """\
def $name(path, separator="="):
    $variable = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if line.startswith("#") or not line.strip():
                continue
            if separator not in line:
                raise ValueError(f"bad line {number}")
            key, value = line.split(separator, 1)
            $variable[key.strip()] = value.strip()
    return $variable
""",
    """\
def $name(graph, start, limit):
    $variable = [start]
    queue = deque([(start, 0)])
    while queue:
        node, depth = queue.popleft()
        if depth == limit:
            continue
        for neighbour in sorted(graph[node]):
            if neighbour not in $variable:
                $variable.append(neighbour)
                queue.append((neighbour, depth + 1))
    return $variable
""",
    """\
def $name(intervals, slack=0):
    $variable = []
    for start, end in sorted(intervals):
        if end < start:
            raise ValueError("an interval ends before it starts")
        if $variable and start <= $variable[-1][1] + slack:
            previous_start, previous_end = $variable.pop()
            start, end = previous_start, max(end, previous_end)
        $variable.append((start, end))
    return $variable
""",
    """\
def $name(text, width):
    $variable = []
    line = ""
    for word in text.split():
        if line and len(line) + len(word) + 1 > width:
            $variable.append(line.ljust(width))
            line = word
        else:
            line = f"{line} {word}".strip()
    if line:
        $variable.append(line.ljust(width))
    return "; ".join($variable)
""",
    """\
def $name(readings, window, threshold):
    $variable = []
    for index in range(window, len(readings)):
        recent = readings[index - window : index]
        mean = sum(recent) / window
        spread = max(recent) - min(recent)
        if abs(readings[index] - mean) > threshold * spread:
            logger.warning("unusual reading at %d", index)
            $variable.append(index)
    return $variable
""",
)
