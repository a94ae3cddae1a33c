"""The views, in the order of their tabs."""

from passlens_app.window.views.compare import CompareView
from passlens_app.window.views.deploy import DeployView
from passlens_app.window.views.kernels import KernelsView
from passlens_app.window.views.layers import LayersView
from passlens_app.window.views.overview import OverviewView
from passlens_app.window.views.passes import PassesView
from passlens_app.window.views.skipped import SkippedView
from passlens_app.window.views.tradeoff import TradeoffView

VIEWS = (OverviewView, LayersView, PassesView, KernelsView, SkippedView, TradeoffView, CompareView, DeployView)
