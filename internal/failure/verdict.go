package failure

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Other is the reason of a failure that came from neither a read nor the API server.
const Other Reason = "Error"

// A rank orders the leaves of an error by how much they say about the reconciled object.
type rank int

const (
	// rankSignal is a skip key or a requeue key, which speaks only to the queue.
	rankSignal rank = iota
	rankPending
	rankWait
	rankOther
	rankNamed
)

// A Verdict is what an error, which may join many, says as a whole.
type Verdict struct {
	Reason Reason
	rank   rank
}

// Pending reports whether the error says only that some reads have no answer yet.
func (v Verdict) Pending() bool { return v.rank == rankPending }

// Judge returns the verdict of the first of the highest leaves of err.
// A failure beats a wait, and a wait beats a pending read.
func Judge(err error) Verdict {
	verdict := Verdict{Other, rankSignal}
	for _, leaf := range leaves(err) {
		if next := judgeLeaf(leaf); next.rank > verdict.rank {
			verdict = next
		}
	}
	return verdict
}

func judgeLeaf(leaf error) Verdict {
	wait, waits := errors.AsType[*waitError](leaf)
	var status apierrors.APIStatus
	switch {
	case reflect.TypeOf(leaf) == skipKeyType, reflect.TypeOf(leaf) == requeueKeyType:
		return Verdict{Other, rankSignal}
	case waits:
		return Verdict{wait.reason, rankWait}
	case errors.Is(leaf, ErrPending):
		return Verdict{Pending, rankPending}
	case ReasonOf(leaf) != "":
		return Verdict{ReasonOf(leaf), rankNamed}
	case meta.IsNoMatchError(leaf):
		return Verdict{UnknownKind, rankNamed}
	case errors.As(leaf, &status):
		if reason := reasonOfStatus(status); reason != "" {
			return Verdict{reason, rankNamed}
		}
	}
	return Verdict{Other, rankOther}
}

var camelCase = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)

// reasonOfStatus goes by the code if the reason would not fit a condition: an admission
// webhook may give none, or a sentence.
func reasonOfStatus(err apierrors.APIStatus) Reason {
	status := err.Status()
	if camelCase.MatchString(string(status.Reason)) {
		return Reason(status.Reason)
	}
	return Reason(apierrors.NewGenericServerResponse(int(status.Code), "", schema.GroupResource{}, "", "", 0, false).ErrStatus.Reason)
}

var joinType = reflect.TypeOf(errors.Join(ErrPending))

// Message returns the text of err for a condition. It leaves out the pending reads that are
// joined to it, or else the text would change with every restart.
func Message(err error) string {
	if !errors.Is(err, ErrPending) {
		return Shorten(err.Error())
	}
	return Shorten(withoutPending(err))
}

// withoutPending returns "" for an error that is nothing but pending.
func withoutPending(err error) string {
	switch branches := branchesOf(err); {
	case reflect.TypeOf(err) == joinType:
		var lines []string
		for _, branch := range branches {
			lines = append(lines, withoutPending(branch))
		}
		return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
	case Judge(err).Pending():
		return ""
	case len(branches) == 1:
		return strings.Replace(err.Error(), branches[0].Error(), withoutPending(branches[0]), 1)
	}
	return err.Error()
}
