package shape

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/util/jsonpath"
	"k8s.io/utils/lru"

	"github.com/duckwatch/duckwatch/internal/failure"
)

const maxPathLength = 1024

// recentPaths spares each read the parser, which compiles a regular expression
// for every filter. Tenants write the paths, so it is bounded.
var recentPaths = lru.New(1024)

func compilePath(text string) (*plan, error) {
	if len(text) > maxPathLength {
		return nil, failure.New(failure.InvalidReference,
			"invalid field path %.40q...: it is %d bytes long, and the limit is %d", text, len(text), maxPathLength)
	}
	cached, _ := recentPaths.Get(text)
	if p, ok := cached.(*plan); ok {
		return p, nil
	}
	steps, _ := parsePath(text)
	lenient, err := parseAnySpelling(text)
	if steps == nil && err != nil {
		return nil, failure.New(failure.InvalidReference, "invalid field path %q: %v", text, err)
	}
	p := &plan{steps: steps, lenient: lenient, keep: leadingFields(lenient)}
	if steps != nil {
		p.keep = including(p.keep, steps)
	}
	p.hidesVersion, p.onlyMetadata = p.keep.reaches(versionPath), p.keep != nil
	for first := range p.keep {
		p.onlyMetadata = p.onlyMetadata && inMetadata(first)
	}
	recentPaths.Add(text, p)
	return p, nil
}

// parsePath takes client-go's syntax.
func parsePath(text string) (steps []jsonpath.Node, err error) {
	if !strings.HasPrefix(text, ".") {
		return nil, errors.New("it must start with the name of a field, as in .status.endpoint")
	}
	defer func() {
		if recover() != nil { // the parser makes no promise about hostile text
			steps, err = nil, jsonpath.ErrSyntax
		}
	}()
	parser, err := jsonpath.Parse("", "{"+text+"}")
	if err != nil {
		return nil, err
	}
	list, ok := parser.Root.Nodes[0].(*jsonpath.ListNode)
	if !ok || len(parser.Root.Nodes) != 1 {
		return nil, errors.New("it has text outside the expression")
	}
	if err := checkSteps(list.Nodes); err != nil {
		return nil, err
	}
	return list.Nodes, nil
}

func checkSteps(steps []jsonpath.Node) error {
	for _, step := range steps {
		if err := checkStep(step); err != nil {
			return err
		}
	}
	return nil
}

func checkStep(step jsonpath.Node) error {
	switch step := step.(type) {
	case *jsonpath.WildcardNode:
	case *jsonpath.FieldNode:
		if step.Value == "" {
			return errors.New("a dot must be followed by a field name")
		}
	case *jsonpath.ArrayNode:
		if stride := step.Params[2]; stride.Known && stride.Value <= 0 {
			return errors.New("the step of a slice must be positive")
		}
	case *jsonpath.UnionNode:
		for _, branch := range step.Nodes {
			if err := checkSteps(branch.Nodes); err != nil {
				return err
			}
		}
	case *jsonpath.FilterNode:
		return checkFilter(step)
	case *jsonpath.RecursiveNode:
		return errors.New(`recursive descent (..) is not supported; quote a key that starts with a dot, as in .data[".dockerconfigjson"]`)
	case *jsonpath.IdentifierNode:
		return fmt.Errorf("unexpected word %q: range and end are not supported, and a string needs quotes", step.Name)
	default:
		return errors.New("a literal can only be one side of a filter's comparison")
	}
	return nil
}

func checkFilter(filter *jsonpath.FilterNode) error {
	if !slices.Contains([]string{"exists", "==", "!=", "<", "<=", ">", ">="}, filter.Operator) {
		return fmt.Errorf("unknown operator %q in a filter; use ==, !=, <, <=, > or >=", filter.Operator)
	}
	for _, side := range []*jsonpath.ListNode{filter.Left, filter.Right} {
		if _, ok := literal(side.Nodes); ok {
			continue
		}
		if err := checkSteps(side.Nodes); err != nil {
			return err
		}
	}
	return nil
}

// literal returns the constant that one side of a comparison is, if it is one.
func literal(side []jsonpath.Node) (any, bool) {
	if len(side) != 1 {
		return nil, false
	}
	switch node := side[0].(type) {
	case *jsonpath.TextNode:
		return node.Text, true
	case *jsonpath.IntNode:
		return int64(node.Value), true
	case *jsonpath.FloatNode:
		return node.Value, true
	case *jsonpath.BoolNode:
		return node.Value, true
	}
	return nil, false
}

// maxSelected is how many of a path's steps narrow down what is decoded.
const maxSelected = 16

// leadingFields selects the subtrees that a path can match in, when it is read leniently.
func leadingFields(steps []jsonpath.Node) selection {
	steps = steps[:min(len(steps), maxSelected)]
	// from[i] selects for the steps from i on. Several keys may lead to the same one.
	from := make([]selection, len(steps)+1)
	for i := range slices.Backward(steps) {
		if key, ok := steps[i].(*keyNode); ok {
			from[i] = selection{key.Value: from[i+1]}
		} else if keys := joinable(steps[i:]); len(keys) > 0 && i+len(keys) < maxSelected {
			from[i] = selection{}
			for j, key := range keys {
				if i > 0 || j == 0 { // no top-level member has a dot in its name
					from[i][key] = from[i+1+j]
				}
			}
		}
	}
	return from[0]
}

// including returns a selection that also has what steps match when they are read strictly.
func including(s selection, steps []jsonpath.Node) selection {
	if s == nil || len(steps) == 0 {
		return nil
	}
	field, ok := steps[0].(*jsonpath.FieldNode)
	if !ok {
		return nil
	}
	sub, selected := s[field.Value]
	if !selected {
		sub = selection{}
	}
	s = maps.Clone(s)
	s[field.Value] = including(sub, steps[1:])
	return s
}
