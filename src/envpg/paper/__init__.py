"""The experiment of the paper's section V: Table I and Figure 1."""
