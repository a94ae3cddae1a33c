"""Turns a profile into a conclusion and ranked actions, which every view shows alike."""

from passlens.profile.advice.action import Action, Basis, figure
from passlens.profile.advice.advise import Advice, advise, base_of, experiment
from passlens.profile.advice.first_run import first_run
from passlens.profile.advice.knee import budgets_to_try

__all__ = ["Action", "Advice", "Basis", "advise", "base_of", "budgets_to_try", "experiment", "figure", "first_run"]
