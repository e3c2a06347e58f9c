"""Reads the objects whose pods are a gang with no annotation of ours: JobSets, PodGroups and their like.

A pod names its owner by the labels that its controller writes. `kinds` reads those, and the owner itself is
read by one small module for each kind. All of them answer with the types in `model`.
"""
