project = "arraypca"
extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
]
exclude_patterns = ["_build", "figures/*.md"]
html_theme = "furo"
html_title = "arraypca"
html_show_copyright = False
autodoc_typehints = "none"
napoleon_use_ivar = True
strip_signature_backslash = True  # keeps the underscore of `components_`
default_role = "literal"
myst_heading_anchors = 3
plot_formats = [("png", 90)]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False
