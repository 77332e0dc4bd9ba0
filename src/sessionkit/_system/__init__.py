"""Small tools over the operating system. They know nothing about sessions."""
