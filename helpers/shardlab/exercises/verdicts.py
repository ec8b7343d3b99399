"""The words with which the checks of exercises and labs begin their replies."""

NOT_TRIED = "Not tried yet"
RIGHT = "Right"
WRONG = "Not yet"
NOT_CHECKED = "Not checked"  # this machine lacks something that the lab needs

HOW_TO_TRY = "Put your answer in place of the `...` and run the cell again."
