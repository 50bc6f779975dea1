apiVersion: v2
name: lazaret
description: Serves language models from a fleet of GPUs behind one OpenAI-compatible address
type: application
version: 0.1.0
appVersion: 0.1.0
