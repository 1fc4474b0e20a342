"""An import-linter contract for the files that SECURITY.md lists. None of its own kinds can say "only these"."""

from importlinter import Contract, ContractCheck, fields, output
from importlinter.application import contract_utils


class BoundaryContract(Contract):
    modules = fields.ListField(subfield=fields.StringField())
    plain_values = fields.StringField()
    ignore_imports = fields.SetField(subfield=fields.ImportExpressionField())

    def check(self, graph, verbose):
        # An exception that no import needs any more is an error, so that the list of them stays true.
        contract_utils.remove_ignored_imports(graph, self.ignore_imports, contract_utils.AlertLevel.ERROR)
        allowed = {*self.modules, *graph.find_descendants(self.plain_values), self.plain_values}
        strays = [
            f"{module} -> {imported}"
            for module in self.modules
            for imported in sorted(graph.find_modules_directly_imported_by(module) - allowed)
            if imported.startswith("confine.")
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)
        output.new_line()
        output.print("If a bug in what is imported could open a conversation, list it here and in SECURITY.md.")
        output.print("If not, add the import to this contract's ignore_imports, and say why.")
