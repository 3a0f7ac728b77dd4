"""A study's runs, turned into its results."""

from ablatory.analysis.advice import advise
from ablatory.analysis.answer import cautions, group_answer, study_answer
from ablatory.analysis.measures import add_measures, on_the_evals, where_the_gap_is
from ablatory.analysis.ranking import looks_of, rank_group
from ablatory.analysis.results import Results
from ablatory.analysis.sizes import size_trends
from ablatory.analysis.trends import trends
from ablatory.analysis.wording import matching_changes
from ablatory.analysis.worth import add_worth, what_it_is_worth
from ablatory.privacy import without_folders
from ablatory.runs.study_records import Outcome, Study


def analyse(study: Study, outcomes_by_group: list[list[Outcome]]) -> Results:
    ranked = [rank_group(study, outcomes) for outcomes in outcomes_by_group]
    for (group, members), outcomes in zip(ranked, outcomes_by_group, strict=True):
        looks = looks_of(outcomes[0].entry)
        add_measures(group, members, outcomes, study.evals, study.margin, looks)
        add_worth(members, outcomes, study.margin, looks)
    variants = [variant for _, members in ranked for variant in members]
    first_group, (first_variant, *_) = ranked[0]
    runs = {
        "finished": sum(len(variant.seeds) for variant in variants),
        "diverged": sum(len(variant.diverged_seeds) for variant in variants),
        "pending": sum(len(variant.pending_seeds) for variant in variants),
    }
    results = Results(
        **study.model_dump(include=set(Results.model_fields) - {"notes", "tuned_keys"}),
        tuned_keys=study.tuned_keys or list(filter(None, [study.tuned_key])),
        best=first_group.best,
        sample=first_variant.sample,
        complete=not runs["pending"],
        runs=runs,
        variants=variants,
        groups=[group for group, _ in ranked],
        size_trends=size_trends(ranked),
        notes=[*without_folders(study.notes), *matching_changes(variants)],
    )
    for (group, members), outcomes in zip(results.by_group(), outcomes_by_group, strict=True):
        group.answer = group_answer(group, members)
        said = (
            say(each)
            for each in members
            for say in (what_it_is_worth, where_the_gap_is, on_the_evals)
        )
        group.findings = list(filter(None, said))
        results.advice += advise(group, members, outcomes)
    results.trends = trends(results)
    results.answer = study_answer(results)
    for group in results.groups:
        group.findings = [each for each in group.findings if each not in results.answer]
    results.cautions = cautions(results)
    return results
