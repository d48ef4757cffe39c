//! Python as people really write it.

use cudamend_port::{Audience, SourceFile, Versions, port};

fn ported(bytes: &[u8]) -> Vec<u8> {
    let sources = [SourceFile { path: "a.py".to_owned(), bytes: bytes.to_vec() }];
    let port = port(&sources, &Versions { assume_newest: true, ..Versions::default() }, Audience::Maintainer);
    port.files.first().and_then(|file| file.edited()).unwrap_or(bytes.to_vec())
}

#[test]
fn what_only_looks_outdated_is_left_alone() {
    for text in [
        "import numpy as np\n# np.float\nx = 'np.float'; np.float32; a.np.float",
        "import jax.numpy as np\nnp.float_",
        "from . import numpy as np\nnp.float",
        "import numpy as np\ndef f(np):\n    return np.float, (lambda: np.int)",
        "if gpu:\n    import cupy as np\nelse:\n    import numpy as np\nnp.float_",
        "import numpy as np\nnp.float = float\nnp.float(1)",
        "import numpy as np\nx = np.float if hasattr(np, 'float') else float",
        "try:\n    from torch._six import inf\nexcept ImportError:\n    from torch import inf",
        "import sys\nif sys.version_info < (3,):\n    from collections import Mapping",
        "import yaml\nyaml.load(f, yaml.SafeLoader); yaml.load(f, **options)",
        "from ruamel import yaml\nyaml.load(f)",
        "def f():\n    exec(code)\n    x = 1\n    return locals()['x']",
        "import numpy as np\nnp.bool, np.array(x, copy=True)",
    ] {
        assert_eq!(String::from_utf8_lossy(&ported(text.as_bytes())), text);
    }
}

#[test]
fn names_are_resolved_and_the_layout_is_kept() {
    for (before, after) in [
        ("import numpy\nf'{numpy.float(1)} numpy.float'", "import numpy\nf'{float(1)} numpy.float'"),
        ("from numpy import float_ as f, zeros", "from numpy import zeros\nfrom numpy import float64 as f"),
        (
            "import numpy as np\ndef f(float):\n    return np.float(float)",
            "import builtins\nimport numpy as np\ndef f(float):\n    return builtins.float(float)",
        ),
        (
            "def f(math):\n    import numpy as np\n    return np.math.pi",
            "def f(math):\n    import math as _math\n    import numpy as np\n    return _math.pi",
        ),
        (
            "from collections import (\n    Mapping,\n    deque,  # kept\n    Set\n)\n",
            "from collections import (\n    deque,  # kept\n)\nfrom collections.abc import Mapping, Set\n",
        ),
        (
            "from collections import (deque, Set, Sized)",
            "from collections import (deque)\nfrom collections.abc import Set, Sized",
        ),
        ("if x: from torch._six import inf, PY3", "if x: from math import inf; PY3 = True"),
        ("from torch import _six\nx = _six.string_classes", "x = (str, bytes)"),
        ("import torch._six\nx = torch._six.inf", "import math\nimport torch\nx = math.inf"),
        ("import torch\nif torch._six.PY3:\n    pass", "import torch\nif True:\n    pass"),
        ("import PIL.Image\nPIL.Image.ANTIALIAS", "import PIL.Image\nPIL.Image.LANCZOS"),
        (
            "from torchvision.transforms import functional_tensor as F\nF.rgb_to_grayscale",
            "from torchvision.transforms import _functional_tensor as F\nF.rgb_to_grayscale",
        ),
        (
            "from torch.optim import lr_scheduler as s\ns.StepLR((o), verbose=v)\ns.StepLR(\n    o,\n    verbose=True,\n)",
            "from torch.optim import lr_scheduler as s\ns.StepLR((o))\ns.StepLR(\n    o,\n)",
        ),
    ] {
        assert_eq!(String::from_utf8_lossy(&ported(before.as_bytes())), after);
        assert_eq!(ported(after.as_bytes()), after.as_bytes());
    }
}

#[test]
fn encodings_are_kept() {
    let (before, after) = ("import numpy as np\nnp.math.pi  # é\n", "import math\nimport numpy as np\nmath.pi  # é\n");
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{text}").into_bytes(),
        |text| text.chars().map(|c| c as u8).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    encodings.iter().for_each(|encode| assert_eq!(ported(&encode(before)), encode(after)));
}
