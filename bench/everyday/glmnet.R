# Rscript glmnet.R FOLDER THRESH TYPE: time a lasso path on the problem that paths.py has written there.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
shape <- numbers("shape")
X <- if (file.exists("indices")) {
  Matrix::sparseMatrix(i = numbers("indices"), p = numbers("indptr"), x = numbers("X"), dims = shape, index1 = FALSE)
} else {
  matrix(numbers("X"), shape[1])
}
y <- factor(numbers("y"))
lambda <- numbers("lambda")
family <- if (nlevels(y) == 2) "binomial" else "multinomial"
glmnet.control(fdev = 0, devmax = 1) # or it would cut the path short
seconds <- c()
while (sum(seconds) < 0.5) {
  began <- Sys.time()
  fit <- glmnet(X, y, family, lambda = lambda, standardize = FALSE, thresh = as.numeric(arguments[2]),
                maxit = 1e7, type.multinomial = arguments[3])
  seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
}
lines <- if (family == "binomial") list(coef(fit)) else coef(fit)
writeBin(c(min(seconds), unlist(lapply(lines, as.vector), use.names = FALSE)), "result")
