"""What is done to whole sessions and whole stores: fork, export, restore, erase and rekey."""
