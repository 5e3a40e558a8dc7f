package shape

import "io"

// The server stores objects nested up to 10,000 deep, which is also the JSON
// decoder's limit. Inside an event or a list such an object is deeper still, and
// would end the stream for every other object in it.
const (
	// cutDepth is where a stream's nesting is cut off.
	cutDepth = 9_995
	// maxDepth is as deep as a shape's value may be. It is lower, so that no
	// reader gets a value that was cut.
	maxDepth = 9_990
)

// A nesting follows the depth of JSON text that comes in pieces.
type nesting struct {
	depth, deepest    int
	inString, escaped bool
}

// cut reads on, and overwrites each array or object that lies deeper than
// cutDepth with a zero and spaces.
func (n *nesting) cut(text []byte) {
	for i := 0; i < len(text); i++ {
		if n.inString && !n.escaped && n.depth <= cutDepth {
			for i < len(text)-1 && text[i] != '"' && text[i] != '\\' {
				i++ // most bytes are passed here
			}
		}
		before := n.depth
		n.step(text[i])
		if before > cutDepth {
			text[i] = ' '
		} else if n.depth > cutDepth {
			text[i] = '0'
		}
	}
}

func (n *nesting) step(c byte) {
	switch {
	case n.escaped:
		n.escaped = false
	case c == '"':
		n.inString = !n.inString
	case n.inString:
		n.escaped = c == '\\'
	case c == '{' || c == '[':
		n.depth++
		n.deepest = max(n.deepest, n.depth)
	case c == '}' || c == ']':
		n.depth--
	}
}

// tooDeep reports whether a JSON value is nested deeper than maxDepth.
func tooDeep(doc []byte) bool {
	if len(doc) <= 2*maxDepth {
		return false
	}
	var n nesting
	for _, c := range doc {
		n.step(c)
	}
	return n.deepest > maxDepth
}

func (d *Decoder) guard(body io.Reader, contentType string) io.Reader {
	if d.AnyDepth && !isProtobuf(contentType) {
		return &shallowReader{json: body}
	}
	return body
}

// A shallowReader reads JSON with its nesting cut off.
type shallowReader struct {
	json io.Reader
	nesting
}

func (r *shallowReader) Read(p []byte) (int, error) {
	n, err := r.json.Read(p)
	r.cut(p[:n])
	return n, err
}
