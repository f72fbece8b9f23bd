"""Speed and memory, against a bare loop and other tools. Run: python -m benchmarks --help"""
