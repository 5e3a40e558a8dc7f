package source

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// IsDNSLabel agrees with apimachinery's validation, whose regular expressions
// would cost more than the rest of a read.
func IsDNSLabel(s string) bool { return len(s) <= content.DNS1123LabelMaxLength && isDNSPart(s) }

// IsDNSName does the same for a subdomain.
func IsDNSName(s string) bool {
	for part := range strings.SplitSeq(s, ".") {
		if !isDNSPart(part) {
			return false
		}
	}
	return len(s) <= content.DNS1123SubdomainMaxLength
}

func isDNSPart(s string) bool {
	for i := range len(s) {
		c := s[i]
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && (c != '-' || i == 0 || i == len(s)-1) {
			return false
		}
	}
	return s != ""
}

// The limits on a reference, in bytes. A name and a selector are sent in every request's URL.
const (
	MaxKind     = 253
	MaxName     = 4 << 10
	MaxSelector = 64 << 10
)
