"""Replaying a saved conversation, request by request, with no model: what its views cost, and what they lose.

- `runner`: sends each request through the engine, under one policy or several
- `grading`: prices each view, and checks it against the step that really came next
- `baselines`: truncation and masking, to compare with

A step is blind if it used a lost name or a lost line of 30 characters or more. An edit is blind if it replaced a lost
line of 20 or more.
"""
