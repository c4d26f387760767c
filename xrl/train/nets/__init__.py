"""A net joins a model to rows of observations: it normalises, masks, and picks actions.

Recipes compute their losses with the net, and samplers act with it.
"""
