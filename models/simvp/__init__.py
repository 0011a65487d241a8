"""SimVP (Gao et al., 2022), and its second version (Tan et al., 2022): convolutions alone, with no recurrence."""
