"""Workload characters as people write them: a line of text, or a TOSCA node type. Both give one syntax tree.

Text is only ever parsed. The TOSCA form never reaches `ToscaTemplate`, which would follow imports.
"""
