// Package conditions sets a status condition from the error of a read, or of a whole reconcile.
//
// A tracked read is pending until its first answer arrives, also just after a restart, and that
// says nothing about the object that is read. So [Mark], for Knative's conditions, and [Set],
// for metav1.Condition, both follow this table:
//
//	The error is                                     The condition becomes
//	nil                                              True
//	a failure                                        False, with tracker.Reason and the error's text
//	from Wait                                        False, with its reason and text
//	pending, and the condition is of this generation what it was
//	pending, otherwise                               Unknown, with the reason Pending
//
// A restart thus changes no status, and a new generation is never reported as ready on the
// strength of what an earlier one referred to. Set each condition once in a pass, with the
// errors joined if there are several. However they are joined or wrapped, a failure beats a
// wait, and a wait beats a pending read.
package conditions
