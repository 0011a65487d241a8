"""A user-defined `nn.Module`, selected with `model.family=package:Class`."""
