"""What the observer needs in order to run one task's model."""

from bqfl.node.observer.rows import describe_row, read_rows
from bqfl.node.status.chains import StoredChain
from bqfl.qnn.arrays import Floats
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.testing import Tester


class Model:
    """A task's classifier and samples. The parameters come with each block."""

    def __init__(self, stored: StoredChain) -> None:
        self.classifier, self.reference = stored.classifier, stored.reference
        self.form = Form.of(stored.spec, self.reference.inputs.shape[1:])
        path = stored.files.test_path
        test = Samples.load(path) if path.exists() else self.reference
        self.test_name = "test set" if path.exists() else "reference set"
        self.tester = Tester(self.classifier, test)
        self._compiled_size = 0
        first = self.reference.inputs[0]
        self.example = first.tolist() if self.form.images else describe_row(first, self.form)
        if not self.form.images:  # loads the reader now, so that no request has to wait
            read_rows([[*self.example]], self.form)

    def warm_up(self, parameters: Floats) -> None:
        """Compiles now, and for `inf` again as the model grows, so that no request has to wait."""
        if len(parameters) != self._compiled_size:
            self._compiled_size = len(parameters)
            self.classifier.predict(parameters, self.classifier.reference.inputs[:1])
