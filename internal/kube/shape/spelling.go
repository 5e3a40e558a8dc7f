package shape

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/client-go/util/jsonpath"
)

// A keyNode is a key that was quoted, and so is exactly one member's name.
type keyNode struct{ jsonpath.FieldNode }

// keyMark begins the number that stands for a key while client-go parses a path. It is a
// character for private use.
const keyMark = "\ue000"

// A respelling turns a path as kubectl, jq, Helm, kustomize or a JSON patch would have it
// into client-go's syntax.
type respelling struct {
	strings.Builder
	keys []string
}

const quoted = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`

var (
	// The parts of a path that may need respelling, in the order in which they are tried.
	part = regexp.MustCompile(`\\\\?.|\.?\[\?\(|\.?\[(?:` + quoted + `|[^\]'"])*\]|\.(?:` + quoted + `)|[=<>]\s*(?:` + quoted + `)`)
	// An item is one of those between brackets.
	item      = regexp.MustCompile(`(?:` + quoted + `|[^,])+`)
	quotedKey = regexp.MustCompile(`^(?:` + quoted + `)$`)
	subscript = regexp.MustCompile(`^(\*|-?\d*(:-?\d*){0,2})$`)
	escape    = regexp.MustCompile(`\\(.)`)
	// helmIndex is the template function that takes keys as its arguments.
	helmIndex = regexp.MustCompile(`^index\s+(\S+)((?:\s+(?:` + quoted + `))+)$`)
	argument  = regexp.MustCompile(`\s+(` + quoted + `)`)
)

// parseAnySpelling returns the steps of a path in any of those spellings.
func parseAnySpelling(text string) ([]jsonpath.Node, error) {
	var r respelling
	switch text = bare(text); {
	case text == "" || strings.Contains(text, keyMark):
		return nil, errors.New("it must name a field, as in .status.endpoint")
	case text[0] == '/':
		for token := range strings.SplitSeq(text[1:], "/") {
			r.WriteString("." + r.pointerToken(token))
		}
	case text[0] == '.' || text[0] == '[':
		r.WriteString(part.ReplaceAllStringFunc(text, r.respell))
	default:
		r.WriteString(part.ReplaceAllStringFunc("."+text, r.respell))
	}
	steps, err := parsePath(r.String())
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), keyMark, ""))
	}
	r.restoreKeys(steps)
	return steps, nil
}

// bare returns a path without what surrounds it on a command line or in a template.
func bare(text string) string {
	text = strings.TrimSpace(text)
	for _, ends := range []string{"''", `""`, "{}", "{}"} {
		if len(text) > 2 && text[0] == ends[0] && text[len(text)-1] == ends[1] && (ends == "{}" || strings.ContainsAny(text[1:2], ".{$")) {
			text = strings.TrimSpace(text[1 : len(text)-1])
		}
	}
	if match := helmIndex.FindStringSubmatch(text); match != nil {
		text = strings.TrimSuffix(match[1], ".") + argument.ReplaceAllString(match[2], "[$1]")
	}
	return strings.TrimPrefix(text, "$")
}

// key returns what stands for a key.
func (r *respelling) key(key string) string {
	r.keys = append(r.keys, key)
	return keyMark + strconv.Itoa(len(r.keys)-1)
}

func (r *respelling) quotedKey(text string) string {
	return r.key(escape.ReplaceAllString(text[1:len(text)-1], "$1"))
}

func (r *respelling) pointerToken(token string) string {
	if _, isIndex := indexOf(token); isIndex {
		return token
	}
	return r.key(strings.NewReplacer("~1", "/", "~0", "~").Replace(token))
}

func (r *respelling) respell(part string) string {
	switch rest := strings.TrimPrefix(part, "."); {
	case strings.HasPrefix(part, `\\`):
		return part[1:] // it was doubled for a shell
	case rest == "[?(":
		return rest
	case rest[0] == '[':
		return r.brackets(rest[1 : len(rest)-1])
	case quotedKey.MatchString(rest):
		return "." + r.quotedKey(rest)
	}
	return part
}

func (r *respelling) brackets(inside string) string {
	items := item.FindAllString(inside, -1)
	for i, text := range items {
		text = strings.TrimSpace(text)
		field, value, selects := strings.Cut(text, "=")
		switch {
		case subscript.MatchString(text):
		case text == "'*'":
		case quotedKey.MatchString(text):
			items[i] = "'" + r.quotedKey(text) + "'"
		case selects && len(items) == 1:
			return "[?(@." + r.key(field) + "==" + strconv.Quote(strings.Trim(value, `'"`)) + ")]"
		default:
			items[i] = "'" + r.key(escape.ReplaceAllString(text, "$1")) + "'"
		}
	}
	if len(items) == 1 && items[0][0] == '\'' {
		return "." + strings.Trim(items[0], "'")
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (r *respelling) restoreKeys(steps []jsonpath.Node) {
	for i, step := range steps {
		switch step := step.(type) {
		case *jsonpath.FieldNode:
			if number, marked := strings.CutPrefix(step.Value, keyMark); marked {
				if n, ok := indexOf(number); ok && n < len(r.keys) {
					steps[i] = &keyNode{jsonpath.FieldNode{Value: r.keys[n]}}
				}
			}
		case *jsonpath.UnionNode:
			for _, branch := range step.Nodes {
				r.restoreKeys(branch.Nodes)
			}
		case *jsonpath.FilterNode:
			r.restoreKeys(step.Left.Nodes)
			r.restoreKeys(step.Right.Nodes)
		}
	}
}

func indexOf(name string) (int, bool) {
	n, err := strconv.ParseUint(name, 10, 31)
	return int(n), err == nil
}

// maxKeyParts is how many names in a row may be the parts of one key.
const maxKeyParts = 8

// joinable returns the keys that the first steps may stand for: the first name alone, then
// joined by a dot with the second, and so on.
func joinable(steps []jsonpath.Node) (keys []string) {
	var parts []string
	for _, step := range steps[:min(len(steps), maxKeyParts)] {
		field, ok := step.(*jsonpath.FieldNode)
		if !ok {
			break
		}
		parts = append(parts, field.Value)
		keys = append(keys, strings.Join(parts, "."))
	}
	return keys
}
