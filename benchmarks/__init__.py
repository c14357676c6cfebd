"""Speed and accuracy of the service, measured through HTTP beside what a user would build instead."""
