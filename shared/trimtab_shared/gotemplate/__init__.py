"""Go's text/template language, for the `template` block and the command line's `-t`.

    template = parser.parse(source, function_names)    # raises TemplateSyntaxError
    output = evaluator.execute(template, functions)    # raises TemplateExecutionError

`parser` needs only the standard library, so checking a template's syntax is cheap. `evaluator`
loads the library gotpl, which formats values as Go's `fmt` does.

gotpl does not run the templates. Its parser is internal and refuses `scratch.Get` and
`if ($x := .Name)`. Its evaluator drops a missing value from a pipeline, loses the dot when `break`
leaves a `with`, carries variables from one iteration of a loop into the next, and lets a template
reach any attribute of any Python object.
"""
