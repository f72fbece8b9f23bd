"""Estimated cost of a model call at list prices."""

from otel_bridge.analysis.prices import PriceList

cost = PriceList().cost
