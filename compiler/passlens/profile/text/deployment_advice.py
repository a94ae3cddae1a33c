"""Says which configuration to deploy, and how each of the others stands."""

from __future__ import annotations

from passlens.profile.analysis.deployment import Deployment, Exclusion, Limits, Offer, quantised_from
from passlens.profile.analysis.prompt import first_token_us
from passlens.profile.record import Run, RunState
from passlens.profile.text import facts, tradeoff_advice, units


def standing(choice: Deployment, offer: Offer) -> str:
    """Says in a few words whether an offer is the best, or why it is not."""
    match offer.exclusion:
        case Exclusion.UNVERIFIED:
            return facts.verdict(offer.point.worst_verified)
        case Exclusion.ERROR_UNKNOWN:
            return "its error is unknown" + ("; give --float-model" if quantised_from(offer.point.run) else "")
        case Exclusion.ERROR_TOO_LARGE:
            return "over the error limit"
    if offer is choice.best:
        if len(choice.offers) == 1:
            return "the only timed run"
        return "best, within the noise" if _open_ties(choice) else "best"
    if offer in choice.disturbed:
        is_over = offer.point.latency_us > choice.limits.latency_us
        return f"{'over the latency limit' if is_over else 'less throughput'}; its timing was disturbed"
    if offer.point.latency_us > choice.limits.latency_us:
        return "over the latency limit, perhaps by noise" if offer in choice.ties else "over the latency limit"
    if offer not in choice.ties:
        return "less throughput"
    longer = choice.best and offer not in _open_ties(choice) and offer.point.compile_s > choice.best.point.compile_s
    return "within the noise of the best" + (", and slower to compile" if longer else "")


def advice(choice: Deployment) -> str:
    """Names the best configuration within the limits, and any doubt about it."""
    return _recommendation(choice) + tradeoff_advice.sweep_again([f"'{offer.name}'" for offer in choice.disturbed])


def why_unmeasured(run: Run) -> str:
    """Says why a run has no latency."""
    return f"failed: {run.error}" if run.state is RunState.FAILED and run.error else facts.why_untimed(run)


def _open_ties(choice: Deployment) -> list[Offer]:
    """Returns the ties that compile time does not settle, since they have another size or precision."""
    precision = choice.best and choice.best.point.run.precision
    return [
        offer for offer in choice.ties if offer.point not in choice.same_work or offer.point.run.precision != precision
    ]


def _recommendation(choice: Deployment) -> str:
    best, within = choice.best, _within(choice.limits)
    tied = sorted(_open_ties(choice), key=lambda offer: -offer.throughput)
    ties = tradeoff_advice.listed([f"'{offer.name}'" for offer in tied])
    if best is None:
        text = f"No verified run is{within}." if within else "No run has passed verification."
        if closest := choice.closest:
            text += f" The closest is '{closest.name}': {_figures(closest)}."
        return f"{text} The noise cannot rule out {ties}." if ties else text
    figures = _figures(best)
    if ties:
        return (
            f"The timings are too close to tell which run is best{within}. '{best.name}' gives {figures}, "
            f"but {ties} may be as good. "
            + ("Take" if choice.disturbed else "Sweep again on a quiet machine, or take")
            + " the one with the least error."
        )
    if len(choice.offers) == 1:
        text = f"The only timed run is '{best.name}': {figures}."
    else:
        text = f"The best verified run{within} is '{best.name}': {figures}."
    if best.point.latency_us + best.noise_us > choice.limits.latency_us:
        text += " Its latency is within the noise of the limit."
    if len(choice.same_work) > 1:
        text += f" {tradeoff_advice.reason(best.point, choice.same_work)}"
    return text


def _figures(offer: Offer) -> str:
    run, latency = offer.point.timed_run, units.microseconds(offer.point.latency_us)
    text = f"{units.significant(offer.throughput)} {facts.item_noun(run)} a second at {latency}"
    if first_us := first_token_us(run):
        text += f" a step and {units.microseconds(first_us)} to the first token"
    against = " against the float model" if quantised_from(run) else ""
    return text if offer.error is None else f"{text}, with an error of {offer.error:.2g}{against}"


def _within(limits: Limits) -> str:
    latency = None if limits.max_latency is None else units.seconds(limits.max_latency)
    error = None if limits.max_error is None else f"an error of {limits.max_error:g}"
    return f" within {' and '.join(filter(None, [latency, error]))}" if latency or error else ""
