"""Measurements that are not a method's score on a task, each with a command of its own."""
