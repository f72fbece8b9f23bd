"""What the tests share: data, a way to run the command, and checks on what it wrote."""
