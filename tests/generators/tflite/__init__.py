"""The TFLite cases that are built operator by operator. Importing a module registers its cases."""
