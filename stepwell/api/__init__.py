"""The functions and classes that `stepwell` exports."""
