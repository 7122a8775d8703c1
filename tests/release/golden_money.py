"""Where today's handling of money differs from the release's on purpose. All else in a recording must be the same."""

import copy


def without_money_changes(released, today):
    released, today = copy.deepcopy((released, today))
    for line in (*released["log"], *today["log"]):
        # The store now bounds an increment, where the release expected the spend that it had read.
        if line["entity"].startswith("budget/") and line["kind"]:
            del line["expect"]
    return released, today
