package shape

import (
	"errors"
	"fmt"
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
	steps, err := parsePath(text)
	if err != nil {
		return nil, failure.New(failure.InvalidReference, "invalid field path %q: %v", text, err)
	}
	keep := leadingFields(steps)
	p := &plan{steps: steps, keep: keep, hidesVersion: keep.reaches(versionPath)}
	for first := range keep {
		p.onlyMetadata = inMetadata(first)
	}
	recentPaths.Add(text, p)
	return p, nil
}

func parsePath(text string) (steps []jsonpath.Node, err error) {
	if !strings.HasPrefix(text, ".") {
		return nil, errors.New("it must start with a dot and have no braces, as in .status.endpoint")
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
	return list.Nodes, checkSteps(list.Nodes)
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
		return errors.New("recursive descent (..) is not supported")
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

// leadingFields selects the one subtree that a path can match in.
func leadingFields(steps []jsonpath.Node) selection {
	if len(steps) > 0 {
		if field, ok := steps[0].(*jsonpath.FieldNode); ok {
			return selection{field.Value: leadingFields(steps[1:])}
		}
	}
	return nil
}
