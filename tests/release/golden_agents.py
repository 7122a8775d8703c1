"""The agents and contracts of the golden scenarios. Every word here is in the golden files, so none may change.

Tools are async and never wait, so calls that start together finish in the order of the calls.
"""

from harness import Agent, Contract, Gate, Limits, Price, Step, ToolContext, ToolError, Verdict, Wait, tool

PRICE = Price(input=3, output=15.0, cache_read=0.3)


@tool(effect="read")
async def look(what: str, times: int = 1) -> object:
    """Look something up."""
    if what == "slow":
        raise TimeoutError
    return {"what": what, "one": 1, "real": 1.0, "nothing": None} if what == "json" else f"{what} is fine. " * times


@tool(effect="idempotent")
async def save(how: str, ctx: ToolContext) -> str:
    """Save a note."""
    if how == "slow":
        raise TimeoutError
    return f"Saved under {ctx.idempotency_key}." if how == "keyed" else "Saved."


@tool(allow=lambda how: how != "forbidden")
async def mail(how: str) -> str:
    """Send a letter."""
    errors = {"slow": TimeoutError(), "refused": ToolError("No such address."), "broken": ValueError("No ink.")}
    if how in errors:
        raise errors[how]
    return "Sent."


@tool(reconcile=lambda parcel: {"lost": None, "late": Wait("Delivery.", evidence="parcel/1")}.get(parcel, "It left."))
async def ship(parcel: str) -> str:
    """Ship a parcel."""
    raise TimeoutError


async def is_large(cents):
    return cents > 100


@tool(approval=is_large)
async def pay(cents: int) -> str:
    """Pay an invoice.

    Large sums need a person.
    """
    return f"Paid {cents}."


@tool(approval=True, approval_seconds=7200)
async def refund() -> str:
    return "Refunded."


@tool(approval=True, approval_seconds=0.001)
async def bid() -> str:
    """Bid at once."""
    return "Bid."


@tool(unique=lambda seat: f"seat/{seat}")
async def book(seat: str) -> str:
    """Book a seat."""
    if seat == "broken":
        raise ToolError("That seat is broken.")
    return "Booked."


@tool(effect="read")
async def wait(terms: dict) -> Wait:
    """Wait for something."""
    return Wait("It arrives.", **terms)


@tool(effect="idempotent")
async def delegate(ctx: ToolContext) -> Wait:
    """Hand the work on."""
    child = await ctx.start_child("talker", "Do a part.", name="part", context={"part": 1})
    return Wait("The part is done.", runs=[child])


def _agent(name, *tools, **options):
    return Agent(name=name, model="golden-1", tools=tools, **{"price": PRICE, "prompt": "Be brief.", **options})


# Commands find only the agents that have a name at the top of the module.
reader = _agent("reader", look)
everything = _agent("everything", look, mail, pay)

AGENTS = [
    reader,
    everything,
    _agent("talker", prompt=""),
    _agent("clerk", look, save, mail),
    _agent("shipper", ship),
    _agent("payer", pay, refund, mail),
    _agent("bidder", bid),
    _agent("booker", book),
    _agent("waiter", wait),
    _agent("manager", delegate),
    _agent("unpriced", wait, price=None, limits=Limits(dollars=None)),
    _agent("few_turns", look, limits=Limits(turns=1)),
    _agent("few_tokens", look, limits=Limits(tokens=100, active_seconds=60.0)),
    _agent("little_time", look, limits=Limits(active_seconds=200)),
    _agent("little_money", look, limits=Limits(dollars=0.01)),
    _agent("small_window", look, limits=Limits(output_tokens=500), context_window=2000),
]


def says_done(scene):
    return "done" in scene.output


def cannot_start():
    return Verdict("broken", "The checker is missing.")


def contracts(folder):
    def contract(name, *steps, **options):
        steps = steps or [Step("Say done.", says_done)]
        return Contract("clerk", "Do the work.", "ada", steps, name=name, folder=folder, **options)

    made = [
        contract(
            "full",
            Step("Draft it.", says_done, before="No draft.", after="A draft.", attempts=2, capability="data_source"),
            Step("File it.", Gate(file="report.txt", contains="total")),
            Step("Sum it up.", Gate(schema={"type": "object", "required": ["total"]})),
            expected_effect="A report.",
            evidence="The file.",
            health=Gate(entity="service/db", fields={"up": True}),
            artifacts=["report.txt"],
            unchanged=["rules.txt"],
            stop_if=[Gate(entity="alarm/{run_id}")],
            limits={"turns": 20, "dollars": 5.0},
            context={"customer": "acme"},
        ),
        contract("once", attempts=1),
        contract("final", Step("Say done.", says_done, retry=False, after="It is said.", capability="permission")),
        contract("healthy", health=Gate(entity="service/db", fields={"up": True})),
        contract("broken", Step("Say done.", cannot_start)),
        contract("guarded", unchanged=["rules.txt"], artifacts=["report.txt"], stop_if=[Gate(entity="alarm/1")]),
        contract("two", Step("Open it.", Gate(entity="door/1", fields={"open": True})), Step("Say done.", says_done)),
        contract("short", limits={"turns": 1}),
        contract("poor", limits={"dollars": 0.01}),
    ]
    return {each.name: each for each in made}
