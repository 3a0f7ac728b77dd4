"""What a lab has shown so far, and what to do next."""

from ablatory.runs.lab_records import Confirmation, Lab


def _confirmation(lab: Lab) -> Confirmation | None:
    """One of an earlier champion says nothing of this one."""
    return next((each for each in reversed(lab.confirmations) if each.kept == lab.kept), None)


def lab_answer(lab: Lab) -> str:
    if not lab.tries:
        return "Nothing has been tried yet."
    kept = f"{lab.kept} of {len(lab.tries)} {'try' if len(lab.tries) == 1 else 'tries'}"
    kept += " was kept." if lab.kept == 1 else " were kept."
    found = _confirmation(lab)
    if not lab.kept:
        return f"{kept} The champion is still the starting model."
    if not found:
        return f"{kept} The champion's gain is not confirmed yet."
    if found.verdict == "better" and found.delta and found.ci:
        return (
            f"{kept} On sealed text, the champion beats the start by {-found.delta:.4f} nats "
            f"(95% interval {-found.ci[1]:.4f} to {-found.ci[0]:.4f})."
        )
    words = {"worse": "worse than", "same": "the same as"}.get(found.verdict, "not shown to beat")
    return f"{kept} On sealed text, the champion is {words} the start."


def lab_next_step(lab: Lab) -> str:
    if lab.kept and not _confirmation(lab):
        return "Try more ideas, and at the end measure the gain with “ablatory lab confirm”."
    if lab.kept:
        return "Train the champion from the file below, or try more ideas."
    return "Try an idea with “ablatory lab try”."
